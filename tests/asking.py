"""Requests and scripted replies for the tests of remote models."""

import asyncio
import random

from aiohttp import web

from mtbench_backends.calls import Request


def ask(text="Hello?", max_tokens=2048, **fields):
    return Request([{"role": "user", "content": text}], 0.0, max_tokens, **fields)


def judgments(count, **fields):
    """Prompts of about the size of MT-Bench's."""
    draw = random.Random(0)
    sizes = (int(draw.lognormvariate(7.95, 0.48)) for _ in range(count))
    return [ask(f"{number} " + "x" * size, **fields) for number, size in enumerate(sizes)]


async def run(remote, requests, *, every=0.0):
    """Replies or errors, in order. Like the pipeline, this holds a place for each call."""

    async def call(number, request):
        await asyncio.sleep(number * every)
        async with remote.slots:
            return await remote(request)

    remote.expect(len(requests))
    calls = (call(number, request) for number, request in enumerate(requests))
    return await asyncio.gather(*calls, return_exceptions=True)


def chat(content="Hi.", finish="stop", **fields):
    choice = {"message": {"content": content}, "finish_reason": finish}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return web.json_response({"choices": [choice], "usage": usage} | fields)


def error(status, message="No.", headers=None, **fields):
    body = {"error": {"message": message, **fields}}
    return web.json_response(body, status=status, headers=headers)


def script(*responses):
    """An intercept that gives these responses in turn, and then lets requests through."""
    left = iter(responses)

    async def intercept(request, body):
        return next(left, None)

    return intercept


def always(respond):
    async def intercept(request, body):
        return respond()

    return intercept


def hang_up(request):
    request.transport.abort()
    return web.Response()
