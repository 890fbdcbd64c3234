"""MT-Bench's own files: their names, their hashes, and where they lie in a folder."""

import hashlib
from pathlib import Path

QUESTIONS = "mt_bench/question.jsonl"
PROMPTS = "judge_prompts.jsonl"
REFERENCES = "mt_bench/reference_answer/gpt-4.jsonl"
NVIDIA_REFERENCES = "mt_bench/reference_answer/gpt-4-0125-preview.jsonl"

SHA256 = {
    QUESTIONS: "119565adbab82227089cefdb44c8d7e2cf04dc0a0ec233634c82e7d4e2a944f7",
    PROMPTS: "fd283293406d024f44c174b094ef48031d0687a4682fd3a56b29b138f80281b6",
    REFERENCES: "f957a5bc977badb66885ec970e6cd08527845780313f0995764260e5777b9b3f",
    NVIDIA_REFERENCES: "e484037da5cc14007dde1d821ef76046fccbd0b2f095237fad9ead2c4fc66800",
}


def locate(folder: Path, name: str) -> Path:
    """Where a file is, or belongs. `folder` is like FastChat's `data`, or its `data/mt_bench`."""
    short = name.removeprefix("mt_bench/")
    places = [folder / name, folder / short, folder / "mt_bench" / short]
    if folder.name == "mt_bench":
        places.append(folder.parent / name)
    return next((place for place in places if place.is_file()), places[0])


def identify(content: bytes) -> str | None:
    """The name of the official file that this is, even as Git for Windows checks it out."""
    found = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
    return next((name for name, known in SHA256.items() if known == found), None)
