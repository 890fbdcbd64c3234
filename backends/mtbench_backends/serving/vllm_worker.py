"""An extension of vLLM's workers. It runs in vLLM's environment, so it imports nothing of ours."""

from typing import Any


class Extension:
    def refresh_tied_heads(self: Any) -> dict[str, bool]:
        """Finish a reload of a model whose output layer is tied to its embeddings.

        vLLM loads nothing into that layer, so it skips the layer's preparation too. On a CPU that
        leaves a packed copy of the old weights in use, under an otherwise new model.
        """
        layers = [(type(layer).__name__, layer) for layer in self.get_model().modules()]
        embeddings = {
            layer.weight.data_ptr() for name, layer in layers if name == "VocabParallelEmbedding"
        }
        tied = [
            layer
            for name, layer in layers
            if name == "ParallelLMHead" and layer.weight.data_ptr() in embeddings
        ]
        for head in tied:
            head.quant_method.process_weights_after_loading(head)
        return {"tied": bool(tied)}
