"""lm-eval gets the same numbers through moraine as from its own transformers back end."""

import datasets
import lm_eval
import pytest
from lm_eval.tasks import TaskManager

from server_process import serve

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Both sides compute in float32, and differ in the order of their sums.
TOLERANCE = 1e-3

QUESTIONS = [
    {
        "question": "What is the capital of France?",
        "choices": ["The capital of France is Paris.", "Zürich"],
        "label": 0,
    },
    {"question": "What is a glacier made of?", "choices": ["Warm sand", "Ice"], "label": 1},
    {"question": "What is 2 + 2?", "choices": ["22", "4", "five, or 五"], "label": 1},
    {"question": "Which animal barks?", "choices": ["The dog", "A goldfish 🐟"], "label": 0},
]


def local_task(name, **settings):
    return {
        "task": name,
        "custom_dataset": lambda **_: datasets.DatasetDict(test=datasets.Dataset.from_list(QUESTIONS)),
        "test_split": "test",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_target": "{{choices[label]}}",
        **settings,
    }


def evaluate(back_end, **model_args):
    tasks = [
        local_task("choose", output_type="multiple_choice", doc_to_choice="choices", doc_to_target="label"),
        local_task(
            "write", output_type="generate_until", generation_kwargs={"until": ["\n"], "max_gen_toks": 8}
        ),
    ]
    samples = lm_eval.simple_evaluate(
        back_end,
        model_args,
        tasks,
        batch_size=4,
        device="cpu",
        bootstrap_iters=0,
        task_manager=TaskManager(include_defaults=False),
    )["samples"]
    return {
        name: [reply for doc in docs for reply in doc["filtered_resps"]] for name, docs in samples.items()
    }


@pytest.fixture(scope="module")
def expected():
    return evaluate("hf", pretrained=MODEL, dtype="float32")


@pytest.fixture(scope="module")
def float32_server():
    with serve(MODEL, "--dtype", "float32") as running:
        yield running


@pytest.fixture(scope="module", params=["huggingface", "remote"])
def found(request, float32_server):
    url = f"{float32_server.url}/v1/completions"
    return evaluate("local-completions", model=MODEL, base_url=url, tokenizer_backend=request.param)


def test_log_likelihoods_equal_transformers(found, expected):
    likelihoods, is_greedy = zip(*found["choose"], strict=True)
    expected_likelihoods, expected_greedy = zip(*expected["choose"], strict=True)
    assert likelihoods == pytest.approx(expected_likelihoods, abs=TOLERANCE)
    assert is_greedy == expected_greedy
    assert set(is_greedy) == {True, False}


def test_greedy_text_equals_transformers(found, expected):
    assert found["write"] == expected["write"]
    assert any(found["write"])
