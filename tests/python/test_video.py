"""Video against transformers: as files through HTTP, and as Python's objects, which give the same bits."""

import functools
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from support import media_oracle as oracle
from support import qwen_vl
from support.command import tenon
from support.dummy_media import refusal, scores, url_part
from support.loopback import LoopbackServer
from support.media_files import image_file, patched
from support.paths import TENON
from support.pictures import data_url, picture
from support.qwen_vl import END, IMAGE, START, VIDEO
from support.server import serve
from support.videos import H264, LOSSLESS, footage, frame_list_part, video_file, video_part
from tenon import RequestError, SamplingParams
from tenon._media import read_videos
from transformers.video_utils import VideoMetadata

FRAMES, FPS = footage(0, 33, 45, 30), 6
FILE = video_file(FRAMES, FPS, **LOSSLESS)
WHOLE = {"fps": FPS, "total_num_frames": len(FRAMES)}
SAMPLED = {"fps": 3.5, "total_num_frames": 90, "frames_indices": [0, 20, 45, 46, 89]}
PICTURE = picture(1, 21, 34)
PARAMS = SamplingParams(temperature=0, max_tokens=oracle.NEW_TOKENS, ignore_eos=True, logprobs=3)


class Video(dict):
    """A message's part, with the frames in it."""

    def __init__(self, part, frames, metadata):
        super().__init__(part)
        self.frames, self.metadata = frames, metadata


MOVIE = Video(video_part(FILE), FRAMES, WHOLE)


class VideoReference(oracle.VisionReference):
    def inputs(self, turn):
        images = [part for part in turn if isinstance(part, Image.Image)]
        videos = [part for part in turn if isinstance(part, Video)]
        described = [VideoMetadata(**video.metadata) for video in videos if video.metadata]
        return self.processor(
            text=[prompt_of(self.processor, turn)],
            images=images or None,
            videos=[video.frames for video in videos],
            video_metadata=described or None,
            return_tensors="pt",
            **self.processor_arguments,
        )


def prompt_of(processor, turn):
    def shown(part):
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "video" if isinstance(part, Video) else "image"}

    messages = [{"role": "user", "content": list(map(shown, turn))}]
    return processor.apply_chat_template(messages, add_generation_prompt=True)


def answer_of(output):
    choice = output.outputs[0]
    listed = [{id: float(np.float32(each.logprob)) for id, each in row.items()} for row in choice.logprobs]
    return oracle.Answer(list(output.prompt_token_ids), list(choice.token_ids), [], listed, 0)


def ask(server, turn, **fields):
    answer = oracle.ask(server, turn, score_prompt=False, **fields)
    answer.scores = [{id: float(np.float32(score)) for id, score in row.items()} for row in answer.scores]
    return answer


def generate(llm, prompt, arguments=None, **media):
    key = "prompt" if isinstance(prompt, str) else "prompt_token_ids"
    request = {key: prompt, "multi_modal_data": media, "mm_processor_kwargs": arguments}
    return answer_of(llm.generate(request, PARAMS, use_tqdm=False)[0])


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda family: qwen_vl.write(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="module", params=["qwen2.5-vl", "qwen3-vl", "qwen3.5"])
def model(request, folder_of, load, serve_alike):
    folder = folder_of(request.param)
    with load(folder) as llm, serve_alike(folder) as server:
        yield llm, server, VideoReference(folder)


def sampling(reference, **arguments):
    reference.processor_arguments = arguments
    return reference


def test_a_file_agrees_with_transformers(model):
    llm, server, reference = model
    turn = ["Look:", MOVIE, "What happens?"]
    oracle.assert_agrees(sampling(reference, do_sample_frames=True, fps=2), turn, oracle.ask(server, turn))
    expected = ask(server, turn)
    prompt = prompt_of(reference.processor, turn)
    assert generate(llm, prompt, video=FILE) == expected
    assert generate(llm, prompt, video=(FRAMES, WHOLE | {"do_sample_frames": True})) == expected
    assert generate(llm, expected.prompt_ids, video=FILE) == expected
    messages = [{"role": "user", "content": ["Look:", {"type": "video", "video": FILE}, "What happens?"]}]
    assert answer_of(llm.chat(messages, PARAMS, use_tqdm=False)[0]) == expected


def test_images_and_videos_together(model):
    llm, server, reference = model
    short = Video(
        video_part(video_file(FRAMES[:8, :20], 1, **LOSSLESS)),
        FRAMES[:8, :20],
        {"fps": 1, "total_num_frames": 8},
    )
    turn = [MOVIE, PICTURE, " and ", short, "?"]
    arguments = {"num_frames": 6, "size": {"shortest_edge": 64, "longest_edge": 640}}
    answer = oracle.ask(server, turn, mm_processor_kwargs=arguments)
    oracle.assert_agrees(sampling(reference, **arguments, do_sample_frames=True, fps=None), turn, answer)

    expected = ask(server, turn, mm_processor_kwargs=arguments)
    prompt = prompt_of(reference.processor, turn)
    media = {"image": PICTURE, "video": [(video.frames, video.metadata) for video in (MOVIE, short)]}
    for given in (prompt, reference.processor.tokenizer.encode(prompt), expected.prompt_ids):
        assert generate(llm, given, arguments | {"do_sample_frames": True}, **media) == expected


def test_frames_that_were_sampled_already(model):
    llm, server, reference = model
    frames = FRAMES[::8]
    turn = [
        Video(frame_list_part(image_file(Image.fromarray(one), "PNG") for one in frames), frames, SAMPLED)
    ]
    expected = ask(server, turn, media_io_kwargs={"video": SAMPLED})
    oracle.assert_agrees(sampling(reference, do_sample_frames=False), turn, expected)

    planes = torch.from_numpy(frames.copy()).permute(0, 3, 1, 2)
    as_vllm_has_it = SAMPLED | {"duration": 25.7, "video_backend": "opencv", "do_sample_frames": False}
    for video in [
        (frames, as_vllm_has_it),
        [(list(frames), SAMPLED | {"frames_indices": np.array(SAMPLED["frames_indices"])})],
        ([Image.fromarray(one) for one in frames], VideoMetadata(**SAMPLED)),
        (planes, SAMPLED),
        (planes.float(), SAMPLED),
    ]:
        assert generate(llm, prompt_of(reference.processor, turn), video=video) == expected


def test_bare_frames_follow_transformers(model):
    llm, _, reference = model
    turn = [Video({}, FRAMES[:7], None), "?"]
    prompt = prompt_of(reference.processor, turn)
    answer = generate(llm, prompt, video=[Image.fromarray(one) for one in FRAMES[:7]])
    oracle.assert_agrees(sampling(reference), turn, answer)
    assert generate(llm, prompt, video=FRAMES[:7]) == answer


def test_videos_that_take_turns_give_the_bits_that_they_give_alone(model):
    _, server, _ = model
    turns = [[video_part(video_file(footage(seed, 60, 46, 30), 2, **H264))] for seed in range(5)] + [
        [PICTURE]
    ]
    alone = [oracle.ask(server, turn, cache_salt="alone") for turn in turns]
    assert oracle.ask_together(server, turns) == alone


def test_a_placeholder_in_a_users_text_stays_text(model):
    _, server, reference = model
    placeholder = reference.processor.tokenizer.convert_tokens_to_ids(VIDEO)
    plain, quoting = (ask(server, [text, MOVIE]).prompt_ids for text in ("", START + VIDEO + END))
    assert quoting.count(placeholder) == plain.count(placeholder) > 0


def test_bad_objects_are_refused(model):
    llm, _, _ = model
    for prompt, video, message in [
        (VIDEO, [FRAMES[0], FRAMES[1, :9]], "Frame 1 is 45 x 9, but the first is 45 x 30"),
        (VIDEO, FRAMES / 255, "floats that are not levels"),
        (VIDEO, FRAMES[0], r"frames of shape \[30, 45, 3\]"),
        (VIDEO, FRAMES[:0], "no frames"),
        (VIDEO, "clip.mp4", "Give its frames, a file's bytes or a pathlib.Path"),
        (VIDEO, (FRAMES, {"fps": object()}), "metadata that cannot be read"),
        (IMAGE, FRAMES, "has 1 of the placeholder .* the number of image items is 0"),
        (VIDEO * 2, FRAMES, "has 2 of the placeholder .* the number of video items is 1"),
    ]:
        with pytest.raises(RequestError, match=message):
            generate(llm, prompt, video=video)


def test_frames_can_be_sent_to_another_process():
    (video,) = read_videos((FRAMES[:2], SAMPLED))
    assert pickle.dumps(pickle.loads(pickle.dumps(video))) == pickle.dumps(video)
    assert len(pickle.dumps(video)) > FRAMES[:2].nbytes


@pytest.fixture(scope="module")
def strict(folder_of, tmp_path_factory):
    """Its encoder cache is so small that a video's pieces are ordered one at a time."""
    files = tmp_path_factory.mktemp("files")
    (files / "a b.mkv").write_bytes(FILE)
    flags = ["--max-model-len", 300, "--mm-encoder-cache-pieces", 1, "--media-pool-bytes", "24MiB"]
    flags += ["--limit-mm-per-prompt", "image=0,video=2", "--media-io-kwargs", '{"video": {"fps": 3}}']
    flags += ["--allowed-local-media-path", files, "--allowed-media-domains", "127.0.0.1"]
    with serve(folder_of("qwen3-vl"), *oracle.FLAGS, "--max-media-bytes", "1MiB", *flags) as server:
        server.files = files
        yield server


def test_each_kind_of_url(strict):
    expected = scores(strict, MOVIE)
    assert scores(strict, MOVIE, mm_processor_kwargs={"fps": 3}) == expected
    assert scores(strict, MOVIE, media_io_kwargs={"video": {"fps": 2}}) != expected
    assert scores(strict, video_part((strict.files / "a b.mkv").as_uri())) == expected
    with LoopbackServer(lambda request: request.reply(200, FILE)) as site:
        assert scores(strict, {"video_url": f"{site.url}/clip"}) == expected
        assert "--allowed-media-domains" in refusal(
            strict, video_part(f"http://localhost:{site.server_port}/")
        )
        assert "video items is 3, and the limit is 2" in refusal(strict, *[video_part(site.url)] * 3)
        assert len(site.requests) == 1
    outside = strict.files.parent / "outside.mkv"
    outside.write_bytes(FILE)
    assert "--allowed-local-media-path" in refusal(strict, video_part(outside.as_uri()))


def test_limits_name_the_way_out(strict):
    large = video_file(np.zeros((2, 720, 1280, 3), np.uint8), **H264)
    every_frame = {"num_frames": 700, "max_pixels": 10**4}
    for parts, fields, message in [
        ([url_part(data_url(PICTURE))], {}, "image items is 1, and the limit is 0"),
        (
            [MOVIE],
            {"mm_processor_kwargs": every_frame},
            "context length is 300 tokens. Lower fps, max_frames",
        ),
        (
            [MOVIE],
            {"mm_processor_kwargs": {"min_pixels": 10**5, "max_pixels": 10**6}},
            "Set max_pixels below",
        ),
        ([MOVIE], {"media_io_kwargs": {"video": {"backend": "pyav"}}}, '"backend" is not supported'),
        ([MOVIE], {"media_io_kwargs": {"image": {}}}, '"image" is not supported'),
        ([video_part(large)], {}, "to decode, and --media-pool-bytes is 24"),
        ([video_part(FILE + bytes(1 << 20))], {}, "--max-media-bytes"),
        ([video_part(FILE[:-999])], {}, "damaged or cut short"),
        (
            [frame_list_part([image_file(PICTURE, "JPEG"), b"text"])],
            {},
            "frame 1: The data is in an unknown format",
        ),
    ]:
        assert message in refusal(strict, *parts, **fields)


def test_videos_share_a_small_pool_and_a_damaged_one_harms_no_other(strict):
    files = [video_file(footage(seed, 33, 46, 30), FPS, **H264) for seed in range(4)]
    alone = [scores(strict, video_part(file), cache_salt="alone") for file in files]
    assert len(set(map(str, alone))) == len(files)
    # Its headers are whole, so this is found only as its frames are decoded.
    damaged = video_part(patched(files[0], files[0].index(b"moov") - 400, bytes(300)))
    with ThreadPoolExecutor(8) as pool:
        refused = [pool.submit(refusal, strict, damaged, cache_salt=str(i)) for i in range(4)]
        assert list(pool.map(lambda file: scores(strict, video_part(file)), files)) == alone
    assert all("damaged or cut short" in one.result() for one in refused)


def test_a_template_of_strings_gets_each_placeholder(folder_of, load):
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    parts = ["Why?", {"video": FILE}, {"image_pil": PICTURE}]
    with load(folder_of("qwen3-vl")) as llm:
        (output,) = llm.chat([{"role": "user", "content": parts}], PARAMS, False, chat_template=template)
    assert output.prompt == f"{START}{VIDEO}{END}\n{START}{IMAGE}{END}\nWhy?"


def test_an_image_that_cannot_fit_names_the_way_out(folder_of, load):
    with load(folder_of("qwen2.5-vl"), max_model_len=64) as llm:
        with pytest.raises(RequestError, match=r"takes 100 tokens .* allow 64\. Set max_pixels below 1024"):
            generate(llm, IMAGE, image=picture(0, 40, 40))
        assert generate(llm, IMAGE, {"max_pixels": 1023}, image=picture(0, 40, 40)).ids
    with (
        load(folder_of("qwen2.5-vl"), language_model_only=True) as llm,
        pytest.raises(RequestError, match="video items is 1, and the limit is 0"),
    ):
        generate(llm, VIDEO, video=FILE)


def test_without_ffmpeg_only_files_are_refused(folder_of, tmp_path):
    frames = frame_list_part([image_file(PICTURE, "JPEG")] * 2)
    with serve(folder_of("qwen3-vl"), *oracle.FLAGS, program=shutil.copy(TENON, tmp_path)) as server:
        assert "A video file needs FFmpeg" in refusal(server, MOVIE)
        assert scores(server, frames)


def test_the_tower_is_planned_for_what_may_come(folder_of):
    def plan(*flags):
        return json.loads(tenon("plan", folder_of("qwen3-vl"), "--json", *flags).stdout)

    def largest(*flags):
        return plan(*flags)["media"]["max_piece_tokens"]

    assert plan("--limit-mm-per-prompt", "image=0,video=0")["media"] is None
    assert plan("--language-model-only")["media"] is None
    assert (
        plan("--limit-mm-per-prompt", "image=0")["media"]
        and plan("--limit-mm-per-prompt", "video=0")["media"]
    )
    large_frames = ["--mm-processor-kwargs", '{"videos_kwargs": {"max_pixels": 99999}}']
    assert largest(*large_frames) > largest() == largest(*large_frames, "--limit-mm-per-prompt", "video=0")
    assert largest("--mm-processor-kwargs.max_pixels", 99999) > largest(*large_frames)
