"""The chat and transcription examples."""

import runpy
import wave

import jinja2
import numpy as np
import pytest
import tokenizers
import transformers
from support.cases import ROOT


def test_a_conversation_is_written_as_transformers_writes_it(tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<s>": 0}, "<s>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>")
    tokenizer.chat_template = (
        "{{ bos_token }}{% for m in messages %}\n  {% if m %}\n«{{ m.content }}»{% endif %}{% endfor %}"
    )
    tokenizer.chat_template += "{% generation %}{{ messages | tojson }}{% endgeneration %}{{ tools is none }}"
    tokenizer.chat_template += "{% if messages[1] %}{{ raise_exception('one at a time') }}{% endif %}"
    tokenizer.chat_template += "{% if add_generation_prompt %}\nreply:{% endif %}"
    tokenizer.save_pretrained(tmp_path)
    messages = [{"role": "user", "content": "a <b> & é"}]
    prompt_of = runpy.run_path(str(ROOT / "examples/chat/chat.py"))["prompt_of"]
    wanted = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert prompt_of(tmp_path, messages) == wanted
    with pytest.raises(jinja2.TemplateError, match="one at a time"):
        prompt_of(tmp_path, messages * 2)


@pytest.mark.parametrize(
    ("width", "channels", "rate"), [(1, 1, 8000), (2, 1, 16000), (2, 2, 44100), (3, 2, 48000), (4, 1, 22050)]
)
def test_any_wav_file_gives_the_same_samples(width, channels, rate, tmp_path):
    def tone(rate):
        return np.sin(np.arange(rate) * 2 * np.pi * 440 / rate) / 2

    words = np.repeat((tone(rate) * 2**31).astype("<i4"), channels).view(np.uint8).reshape(-1, 4)[:, 4 - width :]
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes((words ^ 128 if width == 1 else words).tobytes())
    read_wav = runpy.run_path(str(ROOT / "examples/transcribe/transcribe.py"))["read_wav"]
    np.testing.assert_allclose(read_wav(str(tmp_path / "a.wav"), 16000), tone(16000), atol=0.02)
