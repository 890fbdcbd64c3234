import json
import shutil

import pytest

import mtbench

pytestmark = pytest.mark.engine


@pytest.mark.skipif(not shutil.which("vllm"), reason="needs vllm on PATH")
def test_a_crowd_of_sampled_prompts_does_not_kill_a_real_vllm(tmp_path):
    """More prompt tokens than fit in one step, so the engine has to split a prompt."""
    questions = [{"question_id": n, "turns": [f"{n} " + "Tell me more. " * 70]} for n in range(24)]
    (tmp_path / "long.jsonl").write_text("\n".join(map(json.dumps, questions)))
    report = mtbench.run(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        questions=tmp_path / "long.jsonl",
        out=tmp_path / "out",
        max_tokens=2,
        vllm_args="--enforce-eager --max-model-len auto",
    )
    assert report.complete, report.problems
    assert not any("Restarting" in notice for notice in report.notices)
