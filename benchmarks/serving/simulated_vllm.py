"""`vllm serve` on the simulator, with vLLM's routes for swapping weights and loading adapters.

A checkpoint's "weights" are the text in its safetensors file. Some texts stand for faults.
It keeps vLLM's traps: an engine process and shared memory that outlive the server, a prefix cache
that outlives a reload, starts that round differently, and routes that exist only when the
environment asks for them.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

from aiohttp import web

from benchmarks.serving.machine import SETTINGS_VARIABLE, Behaviour, weights_in
from benchmarks.simulator import BatchedEngine, Instant, Simulator


class Vllm:
    def __init__(self, options: argparse.Namespace, behaviour: Behaviour, events: Path) -> None:
        self.options, self.behaviour, self.events = options, behaviour, events
        self.name = options.served_model_name
        self.weights = weights_in(Path(options.model))
        self.paused = False
        self.unused_layers: list[str] = []
        starts = events.read_text().count('"event": "start"') if events.exists() else 0
        self.rounding = 1e-6 * (ord(behaviour.kernels[starts % len(behaviour.kernels)]) - ord("a"))
        self.template = Path(options.chat_template).read_text()
        scale = behaviour.time_scale
        self.simulator = Simulator(
            pace=BatchedEngine(0.007 * scale, 0.00004 * scale) if scale else Instant(),
            weights={self.name: self.weights},
            models={self.name},
            judge=self.weights.startswith("judge"),
            intercept=self.intercept,
            record=False,
            tool_parser="on" if options.enable_auto_tool_choice else "required",
            template_ignores=[key for key in ("tools", "tool_calls") if key not in self.template],
        )
        if behaviour.record_load:
            self.simulator.pace = Recorded(self.simulator.pace, self)

    def note(self, event: str, **details: object) -> None:
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        row = {"event": event, "pid": os.getpid(), "gpus": gpus, "time": time.time(), **details}
        with self.events.open("a") as file:
            file.write(json.dumps(row) + "\n")

    async def serve(self) -> None:
        engine = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 3600"])
        if self.behaviour.shared_memory:
            self.memory = SharedMemory(self.behaviour.shared_memory, create=True, size=1)
            # vLLM's engine keeps Python's own cleaner waiting until both are killed.
            resource_tracker.unregister(f"/{self.memory.name}", "shared_memory")
        self.note(
            "start",
            weights=self.weights,
            engine=engine.pid,
            arguments=sys.argv[1:],
            variables=sorted(os.environ),
            files=sorted(file.name for file in Path(self.options.model).iterdir()),
            template=self.template,
        )
        if self.behaviour.release_seconds:
            self.hold_memory()
        await asyncio.sleep(self.behaviour.start_seconds)
        if "never-ready" in self.weights:
            await asyncio.Event().wait()
        if "too-large" in self.weights:
            print("(EngineCore pid=1) ERROR torch.OutOfMemoryError: CUDA out of memory.")
            sys.exit("RuntimeError: Engine core initialization failed. See root cause above.")
        if "long-context" in self.weights:
            if "auto" not in sys.argv:
                sys.exit("ValueError: the KV cache is too small for the model's max seq len")
            print("INFO Auto-fit max_model_len: reduced from 131072 to 4096 to fit", flush=True)
            self.simulator.context_tokens = 8  # It is fitted again after the warm-up.
        elif (self.options.max_model_len or "").isdigit():
            self.simulator.context_tokens = int(self.options.max_model_len)
        app = web.Application(client_max_size=2**28)
        if "pooling" not in self.weights:
            app.router.add_post("/v1/chat/completions", self.chat)
        for path in ("/health", "/version", "/v1/models"):
            app.router.add_get(path, self.describe)
        if os.environ.get("VLLM_SERVER_DEV_MODE") == "1" and self.behaviour.reload != "absent":
            app.router.add_post("/pause", self.pause)
            app.router.add_post("/resume", self.pause)
            app.router.add_post("/collective_rpc", self.in_workers)
            app.router.add_post("/reset_prefix_cache", self.reset_prefix_cache)
        if os.environ.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING") and self.options.enable_lora:
            app.router.add_post("/v1/load_lora_adapter", self.load_adapter)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.UnixSite(runner, self.options.uds, backlog=2048).start()
        self.note("ready")
        await asyncio.Event().wait()

    def hold_memory(self) -> None:
        """A process outside our group frees it, as the driver does, when its input closes."""
        (held := self.events.with_name(f"memory-{os.environ['CUDA_VISIBLE_DEVICES']}")).touch()
        free = ["sh", "-c", 'cat; sleep "$0"; rm "$1"', str(self.behaviour.release_seconds), held]
        self.driver = subprocess.Popen(free, stdin=subprocess.PIPE, process_group=0)

    async def describe(self, request: web.Request) -> web.Response:
        config = json.loads(Path(self.options.model, "config.json").read_text())
        context = self.simulator.context_tokens or config.get("max_position_embeddings", 4096)
        models = {"data": [{"id": self.name, "max_model_len": context}]}
        replies = {"/version": {"version": self.behaviour.release}, "/v1/models": models}
        return (
            web.json_response(replies[request.path]) if request.path in replies else web.Response()
        )

    async def chat(self, request: web.Request) -> web.StreamResponse:
        response = await self.simulator.chat(request)
        if response.status != 200 or not (self.options.reasoning_parser or self.rounding):
            return response
        reply = json.loads(response.body)
        for token in (reply["choices"][0].get("logprobs") or {}).get("content", ()):
            token["logprob"] -= self.rounding
        if self.options.reasoning_parser and reply["choices"][0]["message"]["content"] is not None:
            # Like vLLM's own parsers for <think>, it takes all before the closing tag for thinking.
            message = reply["choices"][0]["message"]
            message["reasoning"], _, answer = message["content"].partition("</think>")
            message["content"] = answer or None
        return web.json_response(reply)

    async def intercept(self, request: web.Request, body: dict) -> web.Response | None:
        if self.paused:
            return web.json_response({"error": {"message": "paused"}}, status=503)
        if "crashing" in self.weights and not body.get("logprobs"):
            print("RuntimeError: CUDA error: an illegal memory access", flush=True)
            os._exit(1)
        if (
            body["messages"][-1]["content"] == "Hang"
            and self.events.read_text().count('"start"') == 1
        ):
            # Another process now holds the connection, so the server's death does not close it.
            socket = request.transport.get_extra_info("socket")
            holder = subprocess.Popen(["sleep", "60"], pass_fds=[socket.fileno()], process_group=0)
            self.note("hang", holder=holder.pid)
            await asyncio.Event().wait()
        if self.weights.startswith("thinker") and not body.get("logprobs"):
            return self.think(body)
        return None

    def think(self, body: dict) -> web.Response:
        """A token is a word here, and the reply does not repeat a tag that the prompt ends with."""
        opening = "" if "<think>" in self.template[-30:] else "<think>"
        words = [f"{opening}Hmm.", *["Well."] * 30, "</think>\n\nThe", "answer."]
        said = words[: body["max_tokens"]]
        finish = "stop" if said == words else "length"
        choice = {
            "message": {"role": "assistant", "content": " ".join(said)},
            "finish_reason": finish,
        }
        usage = {"prompt_tokens": 5, "completion_tokens": len(said)}
        return web.json_response({"choices": [choice], "usage": usage})

    async def pause(self, request: web.Request) -> web.Response:
        self.paused = request.path == "/pause"
        return web.json_response({"status": "paused" if self.paused else "resumed"})

    async def in_workers(self, request: web.Request) -> web.Response:
        call = await request.json()
        extension = {
            "describe": {"name": self.behaviour.device},
            "refresh_tied_heads": {"tied": False},
            "unused_adapter_layers": self.unused_layers,
        }
        if call["method"] in extension and self.options.worker_extension_cls:
            return web.json_response({"results": [extension[call["method"]]]})
        return await self.reload(Path(call["kwargs"]["weights_path"]))

    async def reload(self, folder: Path) -> web.Response:
        await asyncio.sleep(self.behaviour.reload_seconds)
        if self.behaviour.reload == "fails" or "too-large" in weights_in(folder):
            return web.json_response({"error": {"message": "reload failed"}}, status=500)
        print("WARNING RotaryEmbedding: Failed to load weights", flush=True)  # Always, harmlessly.
        if self.behaviour.reload == "partial":
            print("WARNING ParallelLMHead: Failed to load weights", flush=True)
        if self.behaviour.reload in ("partial", "stale"):
            self.weights += weights_in(folder)
        elif self.behaviour.reload != "ignored":
            self.weights = weights_in(folder)
        self.note("swap", weights=self.weights)
        return web.json_response({"results": [None]})

    async def reset_prefix_cache(self, request: web.Request) -> web.Response:
        if success := self.behaviour.reload != "keeps-cache":
            self.simulator.weights[self.name] = self.weights
        return web.json_response({"success": success})

    async def load_adapter(self, request: web.Request) -> web.Response:
        body = await request.json()
        name, folder = body["lora_name"], Path(body["lora_path"])
        config = json.loads((folder / "adapter_config.json").read_text())
        if name in self.simulator.weights or config["r"] > self.options.max_lora_rank:
            return web.json_response({"error": {"message": "name or rank"}}, status=400)
        if config.get("use_dora"):
            return web.json_response({"error": {"message": "no support for DoRA"}}, status=500)
        added = weights_in(folder).strip("\0")
        skips = (
            self.behaviour.release != "0.32.0" and not self.options.enable_lora_embedding_modules
        )
        self.unused_layers = ["model.layers.0.q_proj"] if "misnamed" in added else []
        if skips and b"lora_embedding_A" in (folder / "adapter_model.safetensors").read_bytes():
            self.unused_layers, added = ["model.embed_tokens"], f"part of {added}"
        self.simulator.weights[name] = f"{self.weights}+{added}".rstrip("+")
        self.simulator.models = set(self.simulator.weights)
        self.note("adapter", weights=weights_in(folder))
        return web.Response(text="Success")


class Recorded:
    """Notes when each sequence ran, from which the batch size over time follows."""

    def __init__(self, pace, vllm: Vllm) -> None:
        self.pace, self.vllm = pace, vllm

    async def generate(self, tokens: int) -> None:
        began = time.time()
        await self.pace.generate(tokens)
        self.vllm.note("sequence", began=began, tokens=tokens, weights=self.vllm.weights)


def main() -> None:
    parser = argparse.ArgumentParser("vllm", allow_abbrev=False)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    for name in ("uds", "served-model-name", "chat-template", "generation-config"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("worker-extension-cls", "reasoning-parser", "tool-call-parser", "max-num-seqs"):
        parser.add_argument(f"--{name}")
    for name in ("dtype", "runner", "quantization", "gpu-memory-utilization", "max-model-len"):
        parser.add_argument(f"--{name}")
    for name in ("tensor-parallel-size", "max-loras", "max-lora-rank"):
        parser.add_argument(f"--{name}", type=int, default=1)
    for name in (
        "enable-lora",
        "enable-auto-tool-choice",
        "enforce-eager",
        "no-enable-prefix-caching",
    ):
        parser.add_argument(f"--{name}", action="store_true")
    folder = Path(os.environ[SETTINGS_VARIABLE])
    behaviour = Behaviour(**json.loads((folder / "behaviour.json").read_text()))
    if behaviour.release != "0.32.0":
        parser.add_argument("--enable-lora-embedding-modules", action="store_true")
    asyncio.run(Vllm(parser.parse_args(), behaviour, folder / "events.jsonl").serve())


if __name__ == "__main__":
    main()
