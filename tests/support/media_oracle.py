"""What Tenon answers to a turn with images or clips, and how far that is from a reference.

A turn is a list of strings, pictures and clips. A reference has `prompt_ids(turn)`, and
`logprobs(turn, generated)`, whose row i is the distribution after token i of the prompt and the output.
"""

import contextlib
import http.client
import json
import re
import select
import time
from dataclasses import dataclass, field

import torch
import transformers

from support import pictures
from support.server import TIMEOUT

torch.set_num_threads(1)
transformers.logging.disable_progress_bar()

TOLERANCE = 1e-3
MINUS_INFINITY = -9999.0  # as replies spell it
NEW_TOKENS = 6
SEATS = 8
BLOCK = 16
CHAT = "/v1/chat/completions"
FLAGS = ["--dtype", "float32", "--max-num-seqs", SEATS, "--enable-prompt-tokens-details", "--server-dev-mode"]


@dataclass
class Answer:
    prompt_ids: list
    ids: list  # of all choices, end to end
    # For each position, token ids to log-probabilities. The prompt's begin with its second token.
    prompt_scores: list
    scores: list
    cached_tokens: int = field(compare=False)


def _body(turn, score_prompt=True, **fields):
    return {
        "messages": pictures.messages(turn),
        "max_tokens": NEW_TOKENS,
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": True,
        "top_logprobs": 3,
        "prompt_logprobs": 2 if score_prompt else None,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
    } | fields


def _answer(connection):
    response = connection.getresponse()
    text = response.read()
    assert response.status == 200, text
    reply = json.loads(text)

    def listed(chosen):
        return {
            int(e["token"].removeprefix("token_id:")): e["logprob"] for e in [chosen, *chosen["top_logprobs"]]
        }

    return Answer(
        reply["prompt_token_ids"],
        [token for choice in reply["choices"] for token in choice["token_ids"]],
        [
            {int(token): entry["logprob"] for token, entry in position.items()}
            for position in (reply.get("prompt_logprobs") or [])[1:]
        ],
        [listed(chosen) for choice in reply["choices"] for chosen in choice["logprobs"]["content"]],
        (reply["usage"].get("prompt_tokens_details") or {}).get("cached_tokens", 0),
    )


def _send(server, clients, turns, fields):
    return [clients.enter_context(server.request(CHAT, **_body(turn, **fields))) for turn in turns]


def ask_together(server, turns, **fields):
    """Greedy unless told otherwise. Only with `score_prompt=False` can the prefix cache be used."""
    with contextlib.ExitStack() as clients:
        return [_answer(connection) for connection in _send(server, clients, turns, fields)]


def ask(server, turn, **fields):
    return ask_together(server, [turn], **fields)[0]


def ask_in_one_batch(server, turns, **fields):
    """The turns queue while the server, which needs --server-dev-mode, sleeps."""
    with contextlib.ExitStack() as clients:
        server.post("/sleep?level=0")
        deadline = time.monotonic() + TIMEOUT
        connections = _send(server, clients, turns, fields)
        # A turn that is refused never queues.
        while (load := server.get("/load"))["waiting"] != len(turns):
            early, _, _ = select.select([connection.sock for connection in connections], [], [], 0.002)
            assert not early, early[0].recv(1000)
            assert time.monotonic() < deadline, load
        server.post("/wake_up")
        return [_answer(connection) for connection in connections]


def assert_agrees(reference, turn, answer, greedy=True):
    """The prompt's ids are the reference's, and so is every log-probability."""
    assert answer.prompt_ids == reference.prompt_ids(turn)
    expected = reference.logprobs(turn, answer.ids)
    start = len(answer.prompt_ids) - 1
    assert len(answer.prompt_scores) in (0, start) and len(answer.scores) == len(answer.ids) > 0
    gaps = [
        (abs(score - (row[token].item() if token < len(row) else MINUS_INFINITY)), position)
        for first, scores in ((0, answer.prompt_scores), (start, answer.scores))
        for position, listed in enumerate(scores, first)
        for row in [expected[position]]
        for token, score in listed.items()
    ]
    print(f"largest of {len(gaps)} differences: {max(gaps)[0]:.2g}")
    wrong = [position for gap, position in gaps if not gap < TOLERANCE]
    assert not wrong, f"position {wrong[0]} is the first to differ, and the worst is {max(gaps)}"
    if greedy:
        assert answer.ids == expected[start:-1].argmax(-1).tolist()


def assert_batch_agrees(reference, server, turns):
    """Twice: in the second round no turn waits for the encoder, so all are in the same steps."""
    answers = ask_in_one_batch(server, turns)
    for turn, answer in zip(turns, answers, strict=True):
        assert_agrees(reference, turn, answer)
    assert ask_in_one_batch(server, turns) == answers


def assert_cache_tells_apart(reference, server, turn, other):
    """Of two turns with the same ids, returns how many tokens of `other` came from the cache of `turn`."""
    assert reference.prompt_ids(turn) == reference.prompt_ids(other)
    assert_differ(reference, turn, other)
    answers = [ask(server, t, score_prompt=False) for t in (turn, other, turn)]
    for t, answer in zip((turn, other, turn), answers, strict=True):
        assert_agrees(reference, t, answer)
    assert answers[2].cached_tokens >= len(answers[2].prompt_ids) - BLOCK > 0
    return answers[1].cached_tokens


def assert_same_after_preemption_and_drafts(serve_with, turn):
    """`serve_with` takes more flags. The turn must be short. The reply is made to repeat itself."""
    fields = {"temperature": 0.9, "seed": 11, "n": 3, "max_tokens": 40, "logit_bias": {"7": 9, "8": 8}}
    with serve_with("-sc", "None") as server:
        expected = ask(server, turn, score_prompt=False, **fields)
    with serve_with("--num-gpu-blocks-override", 9, "--max-model-len", 96, "-sc.method", "ngram") as server:
        assert ask(server, turn, score_prompt=False, **fields) == expected
        assert server.get("/load")["preemptions"] > 0
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("GET", "/metrics")
            assert re.search(rb"num_accepted_tokens_total\S* [1-9]", connection.getresponse().read())


def assert_differ(reference, turn, other):
    """Mistaking one turn for the other could not pass for rounding."""
    first, second = (reference.logprobs(t, [])[-1] for t in (turn, other))
    assert (first - second).abs().mean() > 10 * TOLERANCE


def compute_as_meta_does(model):
    """Meta's Llama 3.2 Vision takes snapshots of layers' inputs, and text before any image sees none."""
    encoder = model.model.vision_model.transformer
    inputs = []

    def with_inputs(_, __, output):
        output.hidden_states = tuple(inputs)
        inputs.clear()

    def skip_rows_without_image(_, arguments, keywords, output):
        sees_image = keywords["full_text_row_masked_out_mask"]
        return None if sees_image is None else torch.where(sees_image[:, 0] > 0, output, arguments[0])

    for layer in encoder.layers:
        layer.input_layernorm.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    encoder.register_forward_hook(with_inputs)
    for layer in model.model.language_model.layers:
        if hasattr(layer, "cross_attn"):
            layer.register_forward_hook(skip_rows_without_image, with_kwargs=True)


class VisionReference:
    """A model and its processor in transformers, with Pillow's resizing."""

    def __init__(self, folder, dtype=torch.float32, **processor_arguments):
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype).eval()
        if self.model.config.model_type == "mllama":
            compute_as_meta_does(self.model)
        # Their video processors have no form for Pillow.
        if self.model.config.model_type.startswith("qwen"):
            self.processor = transformers.AutoProcessor.from_pretrained(folder)
            self.processor.image_processor = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
        elif self.model.config.model_type == "gemma4":
            self.processor = transformers.AutoProcessor.from_pretrained(folder)
            self.processor.image_processor = transformers.Gemma4ImageProcessorPil.from_pretrained(folder)
        else:
            self.processor = transformers.AutoProcessor.from_pretrained(folder, backend="pil")
        self.processor_arguments = processor_arguments

    def inputs(self, turn):
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": part}
            for part in turn
        ]
        return self.processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs=dict(self.processor_arguments),
        )

    def prompt_ids(self, turn):
        return self.inputs(turn)["input_ids"][0].tolist()

    def logprobs(self, turn, generated):
        return self.logits(turn, generated).log_softmax(-1)

    @torch.no_grad()
    def logits(self, turn, generated):
        """The output follows from the cache, so a placeholder's id in it is an ordinary token."""
        inputs = self.inputs(turn).to(self.model.dtype)
        if hasattr(self.model.model, "rope_deltas"):  # Qwen would go on from the last turn's images.
            self.model.model.rope_deltas = None
        # LLaVA fails on feature layer 0 unless every hidden state is asked for.
        prompt = self.model(**inputs, use_cache=True, output_hidden_states=True)
        logits = [prompt.logits[0]]
        visible = inputs.get("cross_attention_mask")
        # The GPU kit runs on whichever transformers its machine has, and older ones use the other name.
        cache = "cache" if hasattr(prompt, "cache") else "past_key_values"
        for token in generated:
            more = {cache: getattr(prompt, cache)}
            if visible is not None:
                more["cross_attention_mask"] = visible = torch.cat([visible, visible[:, -1:]], 1)
            step = self.model(torch.tensor([[token]]), **more)
            logits.append(step.logits[0])
        return torch.cat(logits).double()
