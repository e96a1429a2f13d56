"""Sound stays on the frames' clock: a beep must start when its flash is shown."""

import io
import wave
from contextlib import closing, contextmanager
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceshard.workers.decode import audio
from faceshard.workers.decode.audio import RATE, Soundtrack
from faceshard.workers.decode.video import Video
from tests import media

FPS = 25


def film(
    path, sound="aac", picture=media.H264, *, seconds=3, flashes=(1, 2), rate=48000, layout="stereo",
    heard=None, shift=0, fps=FPS, edit=lambda packet, time: packet, unseen=(0, 0), muxing=None,
):  # fmt: skip
    """Flashes with a beep at each. Sound covers the span `heard`; `edit` may change or drop its packets."""
    begin, end = heard or (0, seconds)
    with av.open(str(path), "w", options=muxing) as container:
        video = container.add_stream(picture[0], fps, dict(picture[1]), width=64, height=48)
        track = container.add_stream(sound, rate, layout=layout)
        track.bit_rate = 128_000
        packets = []
        for number in range(seconds * fps):
            if not unseen[0] <= number / fps < unseen[1]:
                pixels = np.full((48, 64, 3), 255 * (number / fps in flashes), np.uint8)
                frame = av.VideoFrame.from_ndarray(pixels)
                frame.pts, frame.time_base = number + shift * fps, Fraction(1, fps)
                packets += video.encode(frame)
        packets += video.encode()
        times = np.arange(round(begin * rate), round(end * rate)) / rate
        beeps = sum((at <= times) & (times < at + 0.2) for at in flashes) * np.sin(2000 * np.pi * times)
        samples = np.repeat((beeps * 16000).astype(np.int16), track.layout.nb_channels)[None]
        step = 1024 * track.layout.nb_channels
        encoded = []
        for first in range(0, samples.shape[1], step):
            frame = av.AudioFrame.from_ndarray(samples[:, first : first + step], "s16", layout)
            frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
            frame.pts = round((begin + shift) * rate) + first // track.layout.nb_channels
            encoded += track.encode(frame)
        for packet in encoded + track.encode():
            packets.append(edit(packet, packet.pts * packet.time_base - shift))
        container.mux(sorted(filter(None, packets), key=lambda packet: packet.dts * packet.time_base))
    return path


@contextmanager
def soundtrack(path):
    with av.open(str(path)) as container:
        origin = next(container.decode(video=0)).time
    with open(path, "rb") as file, closing(Soundtrack(file, origin)) as track:
        yield track


def samples_of(wav):
    with wave.open(io.BytesIO(wav)) as reader:
        assert reader.getparams()[:3] == (1, 2, 16000)
        return np.frombuffer(reader.readframes(reader.getnframes()), "<i2")


def beeps_in(wav):
    loud = np.flatnonzero(np.abs(samples_of(wav).astype(int)) > 6000)
    return list(loud[np.diff(loud, prepend=-RATE) > RATE // 10] / RATE)


def assert_in_sync(path, count=2, within=0.003):
    with open(path, "rb") as file, closing(Video(file)) as video:
        frames = [(frame.time, frame.picture.thumbnail.mean() > 128) for frame in video.frames()]
    flashes = [time for time, lit in frames if lit]
    assert len(flashes) == count
    with soundtrack(path) as track:
        assert beeps_in(track.cut(0, frames[-1][0])) == pytest.approx(flashes, abs=within)
    with soundtrack(path) as track:
        for flash in flashes:
            assert beeps_in(track.cut(flash - 0.25, 0.5)) == pytest.approx([0.25], abs=within)


@pytest.mark.parametrize(
    ("name", "sound", "options"),
    [
        ("a.mp4", "aac", {}),
        ("a.mp4", "libmp3lame", {"rate": 44100}),
        ("a.mp4", "aac", {"layout": "7.1"}),
        ("a.mov", "pcm_s16le", {"rate": 16000, "layout": "mono"}),
        ("a.mov", "alac", {"rate": 8000}),
        ("a.mkv", "aac", {"rate": 44100}),
        ("a.mkv", "flac", {}),
        ("a.mkv", "ac3", {"layout": "5.1"}),
        ("a.mkv", "pcm_s16le", {"layout": "hexadecagonal"}),
        ("a.webm", "libopus", {"picture": media.VP8}),
        ("a.avi", "pcm_s16le", {"picture": ("mpeg4", {})}),
        ("b_frames.avi", "pcm_s16le", {}),
        ("b_frames.avi", "pcm_s16le", {"picture": media.MPEG4}),
        ("a.wmv", "wmav2", {"picture": ("wmv2", {})}),
        ("a.ts", "aac", {}),
        ("a.ts", "aac", {"shift": 95441}),  # the 33-bit clock wraps between the flashes
        ("a.mpg", "mp2", {"picture": media.MPEG2}),
        ("a.flv", "aac", {}),
        ("late.mp4", "aac", {"heard": (0.7, 3)}),
        ("late.mkv", "libopus", {"heard": (0.7, 3)}),
        ("early.ts", "mp2", {"heard": (-1.3, 3), "shift": 5}),
        ("early.mkv", "aac", {"heard": (-1.3, 3), "shift": 5}),
        ("edit_list.mp4", "aac", {"heard": (-1.3, 3)}),
    ],
)
def test_a_beep_starts_with_its_flash(tmp_path, name, sound, options):
    assert_in_sync(film(tmp_path / name, sound, **options))


def spoil(packet, time):
    if 1.4 < time < 1.6:
        packet.update(b"\xff" * packet.size)
    return packet


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda packet, time: None if 1.3 < time < 1.8 else packet,
        lambda packet, time: None if 1.5 < time < 1.52 else packet,
    ],
)
def test_lost_packets_shift_nothing(tmp_path, name, edit):
    assert_in_sync(film(tmp_path / name, edit=edit))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_damaged_packets_shift_nothing(tmp_path, name):
    assert_in_sync(film(tmp_path / name, edit=spoil))


def test_jittering_timestamps_add_no_clicks(tmp_path):
    def jitter(packet, time):
        late = (0, 900, 1100, 600)[packet.pts // 1024 % 4] * (time > 0.5)
        packet.pts = packet.dts = packet.pts + late
        return packet

    with (
        soundtrack(film(tmp_path / "a.mkv", edit=jitter)) as shaky,
        soundtrack(film(tmp_path / "b.mkv")) as steady,
    ):
        assert shaky.cut(0, 2.5) == steady.cut(0, 2.5)


@pytest.mark.parametrize(("name", "shifts"), [("ts", (0, 0, 0)), ("ts", (50, 20, 7)), ("flv", (0, 0, 0))])
def test_joined_recordings_with_other_rates_and_layouts(tmp_path, name, shifts):
    options = [{"heard": (0, 3.6)}, {"heard": (0.4, 2.5), "seconds": 5}, {"heard": (-0.5, 3)}]
    if name == "ts":
        options[1] |= {"rate": 32000, "layout": "mono"}
    parts = [
        film(tmp_path / f"part.{name}", "aac", shift=shift + 1, **more).read_bytes()
        for shift, more in zip(shifts, options, strict=True)
    ]
    if name == "flv":  # one header, as when a live stream is resumed
        parts[1:] = [part[13:] for part in parts[1:]]
    (tmp_path / f"joined.{name}").write_bytes(b"".join(parts))
    assert_in_sync(tmp_path / f"joined.{name}", count=6)


def test_sound_skips_what_the_frames_skip(tmp_path):
    assert_in_sync(film(tmp_path / "a.ts", "mp2", seconds=16, flashes=(1, 15), unseen=(2, 14)))


@pytest.mark.parametrize(("name", "seeks"), [("a.mp4", True), ("a.mkv", True), ("a.ts", False)])
def test_a_late_clip_does_not_pay_for_the_rest(tmp_path, monkeypatch, name, seeks):
    path = film(tmp_path / name, "ac3", seconds=200, flashes=(50, 190), fps=5, rate=32000, layout="mono")
    decoded, real = [], audio._decoded
    monkeypatch.setattr(audio, "_decoded", lambda *both: decoded.append(1) or real(*both))

    class Counted(io.BytesIO):
        total = 0

        def read(self, size):
            data = super().read(size)
            self.total += len(data)
            return data

    with av.open(str(path)) as container:
        origin = next(container.decode(video=0)).time
    file = Counted(path.read_bytes())
    with closing(Soundtrack(file, origin)) as track:
        for start in (49.5, 189.5):
            assert beeps_in(track.cut(start, 1)) == pytest.approx([0.5], abs=0.003)
    assert len(decoded) * 1536 / 32000 < 15
    assert (file.total < path.stat().st_size / 2) == seeks


@pytest.fixture(scope="module")
def short_sound(tmp_path_factory):
    path = film(tmp_path_factory.mktemp("sound") / "a.mkv", "flac", heard=(0.5, 2.1))
    with soundtrack(path) as track:
        return path, samples_of(track.cut(0, 6))


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 2 * RATE), st.integers(0, 3 * RATE)), max_size=4))
def test_any_spans_are_slices_of_the_whole(short_sound, spans):
    path, whole = short_sound
    with soundtrack(path) as track:
        for first, length in spans:
            cut = samples_of(track.cut(first / RATE, length / RATE))
            assert np.array_equal(cut, whole[first : first + length])


def test_pieces_cover_the_video_though_the_sound_is_short(short_sound, monkeypatch):
    monkeypatch.setattr(audio, "PIECE_SECONDS", 1)
    path, whole = short_sound
    with soundtrack(path) as track:
        starts, wavs = zip(*track.pieces(3.5), strict=True)
    assert starts == (0, 1, 2, 3)
    assert np.array_equal(np.concatenate([samples_of(wav) for wav in wavs]), whole[: int(3.5 * RATE)])
    assert not whole[: RATE // 2].any() and not whole[int(2.11 * RATE) :].any()


def test_a_silent_video_has_no_sound(tmp_path):
    with soundtrack(media.write_video(tmp_path / "a.mp4")) as track:
        assert track.cut(0, 1) is None
        assert not list(track.pieces(1))


VOICE, MUSIC, HISS = np.random.default_rng(0).normal(0, 3000, (3, 6 * RATE)).round()
LATER = np.arange(6 * RATE) >= 3 * RATE


def with_tracks(path, *tracks, dispositions=()):
    """Write a video with lossless sound. Each track is a list of channels."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("ffv1", 1, width=16, height=16)
        layouts = [{1: "mono", 2: "stereo", 6: "5.1"}[len(track)] for track in tracks]
        streams = [container.add_stream("flac", RATE, layout=layout) for layout in layouts]
        for stream, disposition in zip(streams, dispositions, strict=False):
            stream.disposition = disposition
        container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        for stream, layout, track in zip(streams, layouts, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(
                np.column_stack(track).astype(np.int16).reshape(1, -1), "s16", layout
            )
            frame.sample_rate, frame.pts = RATE, 0
            container.mux(stream.encode(frame) + stream.encode())
    return path


@pytest.mark.parametrize(
    ("channels", "gain"),
    [
        pytest.param([VOICE, VOICE], 1, id="alike"),
        pytest.param([VOICE, MUSIC], 0.5, id="unrelated"),
        pytest.param([VOICE, -VOICE], 1, id="inverted"),
        pytest.param([VOICE + 2000, 2000 - 0.8 * VOICE + HISS / 4], 1, id="nearly inverted, with an offset"),
        pytest.param([-0.5 * VOICE, VOICE], -1, id="inverted and quieter on the left"),
        pytest.param([VOICE + MUSIC / 3, MUSIC / 3 - VOICE], 1, id="only the voice inverted"),
        pytest.param([VOICE, np.where(LATER, -VOICE, VOICE)], 1, id="inverted from half way"),
        pytest.param([VOICE, 0 * VOICE], 1, id="dead right"),
        pytest.param([HISS / 1000, VOICE], 1, id="dead left"),
        pytest.param([0 * VOICE, 0 * VOICE, VOICE, *[0 * VOICE] * 3], 0.293, id="5.1, centre"),
        pytest.param([VOICE, -VOICE, *[0 * VOICE] * 4], 0.414, id="5.1, inverted"),
    ],
)
def test_the_voice_survives_the_mix_and_clips_agree_with_the_whole(tmp_path, channels, gain):
    with soundtrack(with_tracks(tmp_path / "a.mkv", channels)) as track:
        whole = samples_of(track.cut(0, 6))
        for first in (50_001, 44_444, 7):
            assert np.array_equal(samples_of(track.cut(first / RATE, 1)), whole[first : first + RATE])
    for second in (0, 1, 4, 5):
        span = slice(second * RATE, (second + 1) * RATE)
        assert whole[span] @ VOICE[span] / (VOICE[span] @ VOICE[span]) == pytest.approx(gain, abs=0.02)


@pytest.mark.parametrize("dispositions", [(0, 1), (av.stream.Disposition.comment.value, 0)])
def test_the_default_track_is_taken_and_a_commentary_is_not(tmp_path, dispositions):
    with soundtrack(with_tracks(tmp_path / "a.mkv", [MUSIC], [VOICE], dispositions=dispositions)) as track:
        assert np.array_equal(samples_of(track.cut(0, 6)), VOICE)
