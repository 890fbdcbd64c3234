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

    def describe(self: Any) -> dict[str, str]:
        from vllm.platforms import current_platform  # type: ignore[import-not-found, unused-ignore]

        return {"name": current_platform.get_device_name()}

    def unused_adapter_layers(self: Any) -> list[str]:
        """The layers of the newest adapter whose matrices no layer of this model will look up.

        Logprobs cannot show these: some layers may be applied, and on a GPU the adapter's kernels
        round differently from the base's even when none is.
        """
        manager = self.model_runner.lora_manager._adapter_manager
        adapter = manager.get_adapter(max(manager.list_adapters()))
        used = {id(manager._get_lora_layer_weights(adapter, name)) for name in manager.modules}
        return [
            name
            for name, matrices in adapter.loras.items()
            # PEFT stacks the experts' first matrices under this name, and vLLM folds them in.
            if id(matrices) not in used and not name.endswith("experts.base_layer")
        ]
