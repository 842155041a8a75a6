"""lm-eval scores a model through Tenon as it does through transformers."""

import json

import pytest

pytestmark = pytest.mark.slow

# lm-eval tokenizes for both back ends and sends ids, so the two read the same tokens, digits included.
QUESTIONS = [
    ("The capital of France is", ["Paris", "a large dog", "Rome"], 0),
    ("Water freezes at a temperature of", ["900 degrees", "0 degrees Celsius", "blue"], 1),
    ("The opposite of hot is", ["table", "warm", "cold"], 2),
    ("12 plus 30 equals", ["7", "42", "1230"], 1),
    ("In German, the word for beautiful is", ["schön", "belle", "naïve"], 0),
    ("Monday, Tuesday, Wednesday,", ["Thursday", "Sunday", "March"], 0),
]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": "right",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_target": " {{choices[right]}}",
        "generation_kwargs": {"until": [".", ",", "\n"], "max_gen_toks": 8, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    },
}


def write_tasks(folder):
    rows = [dict(zip(["text", "choices", "right"], row, strict=True)) for row in QUESTIONS]
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shared = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "questions.jsonl")}},
        "test_split": "test",
        "doc_to_text": "{{text}}",
    }
    paths = [folder / f"{name}.yaml" for name in TASKS]
    for path in paths:
        path.write_text(json.dumps({"task": path.stem} | shared | TASKS[path.stem]))
    return ",".join(map(str, paths))


def test_local_completions_gives_the_scores_of_the_hf_back_end(run_client, real_model, real_server, tmp_path):
    tasks = write_tasks(tmp_path)

    def evaluate(back_end, settings):
        """The scores, and each task's replies."""
        out = tmp_path / back_end
        flags = [
            "--tasks",
            tasks,
            "--device",
            "cpu",
            "--batch_size",
            3,
            "--log_samples",
            "--output_path",
            out,
        ]
        run_client("lm_eval", "--model", back_end, "--model_args", settings, *flags, cwd=tmp_path)
        replies = {}
        for task in TASKS:
            (samples,) = out.rglob(f"samples_{task}_*.jsonl")
            lines = samples.read_text().splitlines()
            replies[task] = [reply for line in lines for reply in json.loads(line)["filtered_resps"]]
        (results,) = out.rglob("results_*.json")
        return json.loads(results.read_text())["results"], replies

    scores, replies = evaluate(
        "local-completions", f"model={real_model},base_url={real_server.url}/v1/completions,max_length=512"
    )
    expected_scores, expected = evaluate("hf", f"pretrained={real_model},dtype=float32")

    assert scores == expected_scores
    assert scores["choose"]["acc,none"] >= 0.5
    assert replies["write"] == expected["write"] and any(replies["write"])
    assert len(replies["choose"]) == 3 * len(QUESTIONS)
    for (logprob, is_greedy), reference in zip(replies["choose"], expected["choose"], strict=True):
        assert (float(logprob), is_greedy) == (pytest.approx(float(reference[0]), abs=1e-3), reference[1])
