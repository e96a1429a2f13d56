"""The examples of docs/flow.md and docs/decoders.md, as a user runs them."""

import shlex

import cv2
import numpy as np
import pytest

import faceshard
from tests import media
from tests.helpers import ROOT, build, cli, code_blocks
from tests.workers.test_audio import beeps_in, film

SOA = ("--recipe", "soa", "--set", "dedup.enabled=false")


def example(page, language):
    return code_blocks((ROOT / "docs" / page).read_text(), language)[0]


def pictures(clip):
    return [cv2.imdecode(np.frombuffer(item, np.uint8), cv2.IMREAD_COLOR) for item in clip["rgb"]]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_stored_flow_shows_the_motion_in_the_clips_pixels(tmp_path):
    media.write_video(tmp_path / "videos/a.mp4", map(media.numbered, range(0, 12, 3)))
    build("videos", "dataset", *SOA)
    names = {}
    exec(example("flow.md", "python"), names)
    assert np.median(names["flow"][40:90], (0, 1)) == pytest.approx((3 * 171 / media.WIDTH, 0), abs=0.1)
    assert names["picture"].shape == (128, 171, 3)


def test_a_build_with_decord_has_decords_frames_and_sound(tmp_path):
    # A player would show it upside down. decord ignores the flip, which tells the two decoders apart.
    media.set_display_matrix(media.write_video(tmp_path / "videos/a.mp4"), 1, 0, 0, -1)
    film(tmp_path / "videos/b.mp4")
    words = shlex.split(example("decoders.md", "sh"))[1:]
    assert cli(*words, "--workers", 0, "--set", "audio.mode=clips").status == 0
    flipped, loud = faceshard.open("dataset").table("clips").sort_by("source").to_pylist()
    assert [media.read_number(each) for each in pictures(flipped)] == list(range(48))
    assert beeps_in(loud["audio"]["bytes"]) == pytest.approx([1, 2], abs=0.003)
