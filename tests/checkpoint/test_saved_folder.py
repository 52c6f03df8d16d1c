"""A folder as sentence-transformers saves it today."""

import shlex
from pathlib import Path

import pytest
import torch
from checkpoint.support import CONFIG, MAX, MEAN, VOCABULARY, block, load, picked, refused
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer
from transformers import BertConfig, BertModel, BertTokenizer


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    BertModel(BertConfig(**CONFIG)).save_pretrained(folder)
    BertTokenizer({token: i for i, token in enumerate(VOCABULARY)}).save_pretrained(folder)
    steps = [
        modules.Transformer(str(folder), max_seq_length=200),
        modules.Pooling(8, ("mean", "max"), include_prompt=False),
        modules.Dense(16, 6, activation_function=torch.nn.GELU()),
        modules.Normalize(),
    ]
    return SentenceTransformer(
        modules=steps, prompts={"query": "tea "}, default_prompt_name="query", truncate_dim=4, device="cpu"
    )


def check_tensors(folder, reference):
    scope = load(folder)["modules"][0][0]
    tensors = reference[0].model.state_dict() | reference[2].linear.state_dict(prefix=f"{scope}.")
    got = load(folder, *(block(name, tensor.shape) for name, tensor in tensors.items()))["tensors"]
    assert dict(zip(tensors, (array.tolist() for array in got), strict=True)) == {
        name: tensor.tolist() for name, tensor in tensors.items()
    }


def test_saved_folder(reference, tmp_path):
    reference.save(str(tmp_path), create_model_card=False)
    model = load(tmp_path, text="Tea pot")
    expected = dict(
        max_length=200,
        pooling=[MEAN, MAX],
        pool_prompt=False,
        dimensions=4,
        default_prompt="tea ",
        prompts=reference.prompts,
        ids=reference.tokenizer("Tea pot")["input_ids"],
    )
    assert picked(model, expected) == expected
    assert [model["modules"][0][1:], model["modules"][1]] == [[16, 6, True, "gelu"], "normalize"]
    check_tensors(tmp_path, reference)


def test_stored_padding_and_truncation_are_ignored(reference, tmp_path):
    reference.save(str(tmp_path), create_model_card=False)
    stored = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    stored.enable_padding(length=128)
    stored.enable_truncation(128)
    stored.save(str(tmp_path / "tokenizer.json"))
    assert [len(load(tmp_path, text="pot " * words)["ids"]) for words in (1, 198, 250)] == [3, 200, 200]


def test_the_advice_for_pickles_works(reference, tmp_path, monkeypatch):
    reference.save(str(tmp_path), create_model_card=False)
    for part, module, is_zip in [("2_Dense", reference[2], False), ("", reference[0].model, True)]:
        monkeypatch.chdir(tmp_path / part)
        Path("model.safetensors").unlink()
        torch.save(module.state_dict(), "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
        message = refused(tmp_path, saying=[str(tmp_path / part / "pytorch_model.bin")])
        _, _, code = shlex.split(message[message.index("python -c") :])
        exec(code, {})
    check_tensors(tmp_path, reference)
