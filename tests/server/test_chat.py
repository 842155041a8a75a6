"""Chat completions, and the routes that only tokenize."""

import pytest
from support.server import serve

PATH = "/v1/chat/completions"
HI = [{"role": "user", "content": "hi"}]
ANSWER = " world the model token"


def rendered(server, **fields):
    """The prompt that the model sees, which /tokenize has to agree with."""
    ids = server.post(PATH, max_tokens=1, return_token_ids=True, **fields)["prompt_token_ids"]
    assert server.post("/tokenize", **fields)["tokens"] == ids
    return server.post("/detokenize", tokens=ids)["prompt"]


def test_reply_has_the_openai_shape(client):
    reply = client.chat.completions.create(model="org/bigram", messages=HI, temperature=0, n=2)
    assert (reply.object, reply.model) == ("chat.completion", "org/bigram") and reply.id.startswith(
        "chatcmpl-"
    )
    assert [(c.index, c.message.role, c.message.content, c.finish_reason) for c in reply.choices] == [
        (index, "assistant", ANSWER, "stop") for index in range(2)
    ]
    assert reply.usage.completion_tokens == 10


def test_each_streamed_choice_opens_with_its_role(server):
    chunks = server.stream(PATH, messages=HI, temperature=0, n=2)
    assert {chunk["object"] for chunk in chunks} == {"chat.completion.chunk"}
    for index in range(2):
        opening, *rest = [c["choices"][0]["delta"] for c in chunks if c["choices"][0]["index"] == index]
        assert opening == {"role": "assistant", "content": ""}
        assert rest == [{"content": text} for text in [" world", " the", " model", " token", ""]]


def test_the_clients_own_stream_reader_assembles_the_reply(client):
    request = {"model": "alias", "messages": HI, "temperature": 0, "logprobs": True}
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    whole = client.chat.completions.create(**request)
    assert streamed.choices[0].message.content == ANSWER
    assert streamed.choices[0].logprobs.content == whole.choices[0].logprobs.content
    assert streamed.usage == whole.usage


def test_output_is_bounded_by_the_context_unless_a_length_is_given(server):
    def usage(**fields):
        return server.post(PATH, messages=HI, ignore_eos=True, **fields)["usage"]

    assert usage()["total_tokens"] == 256
    assert usage(max_tokens=2)["completion_tokens"] == 2
    assert usage(max_tokens=2, max_completion_tokens=3)["completion_tokens"] == 3


def test_logprobs_of_a_split_character_carry_its_true_bytes(client):
    extra = {"chat_template_kwargs": {"opener": "question"}}
    reply = client.chat.completions.create(
        model="alias",
        messages=HI,
        temperature=0,
        logprobs=True,
        top_logprobs=2,
        max_tokens=5,
        extra_body=extra,
    )
    entries = reply.choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == reply.choices[0].message.content
    assert [entry.token for entry in entries] == ["\ufffd"] * 4 + [" answer"]
    for entry in entries:
        best, second = entry.top_logprobs
        assert (best.bytes, best.logprob) == (entry.bytes, entry.logprob) and second.logprob < best.logprob


def test_template_that_writes_the_start_token_gets_no_second_one(server, model):
    (start,) = model.ids("<s>")
    ids = server.post(PATH, messages=HI, max_tokens=1, return_token_ids=True)["prompt_token_ids"]
    assert ids[0] == start and ids.count(start) == 1
    assert server.post("/tokenize", messages=HI, add_special_tokens=True)["tokens"] == [start, *ids]


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({}, "user: hi\n hello"),
        ({"add_generation_prompt": False}, "user: hi\n"),
        ({"continue_final_message": True}, "user: hi"),
        ({"chat_template_kwargs": {"opener": "well"}}, "user: hi\n well"),
        ({"messages": [{"role": "a", "content": [{"type": "text", "text": "b"}, "c"]}]}, "a: b\nc\n hello"),
        ({"messages": [{"role": "assistant", "content": None, "tool_calls": None}]}, "assistant: \n hello"),
    ],
)
def test_messages_are_rendered_by_the_template(server, fields, prompt):
    assert rendered(server, **{"messages": HI} | fields) == "<s> " + prompt


def test_the_servers_template_variables_yield_to_the_requests(model):
    with serve(model.folder, "--default-chat-template-kwargs", '{"opener": "well"}') as server:
        assert rendered(server, messages=HI).endswith(" well")
        assert rendered(server, messages=HI, chat_template_kwargs={"other": 1}).endswith(" well")
        assert rendered(server, messages=HI, chat_template_kwargs={"opener": "hello"}).endswith(" hello")


@pytest.mark.parametrize(("form", "word"), [("auto", "hello"), ("string", "hello"), ("openai", "world")])
def test_the_form_of_content_can_be_set(model, form, word):
    template = (
        "{% set c = messages[0].content %}{{ ' hello ' + c if c is string else ' world ' + c[0].text }}"
    )
    with serve(model.folder, "--chat-template", template, "--chat-template-content-format", form) as server:
        assert rendered(server, messages=HI).split()[0] == word


def test_usage_can_be_forced_into_every_chunk(model):
    with serve(model.folder, "--enable-force-include-usage") as server:
        *chunks, last = server.stream(PATH, messages=HI, temperature=0)
        assert all("usage" in chunk for chunk in chunks) and last["choices"] == []
        assert last["usage"] == server.post(PATH, messages=HI, temperature=0)["usage"]


def test_echo_repeats_the_message_that_is_continued(server):
    messages = [*HI, {"role": "narrator", "content": "hello"}]
    reply = server.post(PATH, messages=messages, continue_final_message=True, echo=True, temperature=0)
    assert reply["choices"][0]["message"] == {"role": "narrator", "content": "hello" + ANSWER}


def test_prompt_members_come_once_streamed_or_not(server):
    request = {"messages": HI, "prompt_logprobs": 1, "return_token_ids": True, "temperature": 0}
    whole, (first, *rest) = server.post(PATH, **request), server.stream(PATH, **request)
    assert len(whole["prompt_logprobs"]) == len(whole["prompt_token_ids"]) == whole["usage"]["prompt_tokens"]
    for name in ("prompt_logprobs", "prompt_token_ids"):
        assert first[name] == whole[name] and all(name not in chunk for chunk in rest)
    assert [token for chunk in rest for token in chunk["choices"][0]["token_ids"]] == whole["choices"][0][
        "token_ids"
    ]


def test_flags_choose_the_template_the_role_and_the_spelling_of_tokens(model):
    template = "{% for m in messages %}{% for part in m.content %}[{{ part.text }}]{% endfor %}{% endfor %}"
    flags = ["--chat-template", template, "--response-role", "bot", "--return-tokens-as-token-ids"]
    with serve(model.folder, *flags) as server:
        assert rendered(server, messages=[*HI, {"role": "user", "content": ["a", "b"]}]) == "[hi][a][b]"
        (choice,) = server.post(PATH, messages=HI, logprobs=True, max_tokens=1)["choices"]
        assert choice["message"]["role"] == "bot"
        assert choice["logprobs"]["content"][0]["token"].startswith("token_id:")


def test_tokenize_and_detokenize_agree_with_the_tokenizers_package(server, model):
    text = 'Hello "café"\t😀\u2028\0 world'
    expected = model.tokenizer.encode(text)
    assert server.post("/tokenize", prompt=text, return_token_strs=True) == {
        "count": len(expected),
        "max_model_len": 256,
        "tokens": expected.ids,
        "token_strs": expected.tokens,
    }
    bare = server.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"]
    assert server.post("/detokenize", tokens=bare) == {"prompt": text}
