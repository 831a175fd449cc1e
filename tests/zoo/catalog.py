"""The full-size models that the benchmarks and the conformance command run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
import torchvision
import transformers as hf
from torch import Tensor, nn

from tests.zoo import networks
from tests.zoo.model import Input, Model
from tests.zoo.networks import Call

IMAGE = Input("image", ("batch", 3, 224, 224))
ANY_IMAGE = Input("image", ("batch", 3, "height", "width"))
TOKENS = Input("input_ids", ("batch", "length"), "tokens")
MASK = Input("attention_mask", ("batch", "length"), "mask")
TARGET = Input("decoder_input_ids", ("batch", "target"), "tokens")
PAST = tuple(
    Input(f"past.{layer}.{part}", ("batch", 12, "past", 64))
    for layer in range(12)
    for part in ("key", "value")
)
EXAMPLE = {"batch": 2, "length": 19, "target": 7, "past": 5, "height": 224, "width": 256}

MINILM: dict[str, Any] = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
WHISPER_SMALL = {
    "d_model": 768,
    **{f"{side}_layers": 12 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 12 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 3072 for side in ("encoder", "decoder")},
}


def vision(construct: Callable[[], nn.Module], image: Input = IMAGE) -> Model:
    return Model(construct, (image,), EXAMPLE)


def timm_model(name: str) -> Model:
    create = partial(timm.create_model, name)
    return Model(create, (IMAGE,), EXAMPLE, trained=partial(create, pretrained=True))


def hub_model(
    kind: Any, name: str, config: dict[str, Any], call: Callable[..., Any], *inputs: Input
) -> Model:
    """`config` gives the architecture of the hub's model `name`, to build it with no download."""
    return Model(
        lambda: Call(kind(kind.config_class(**config)), call),
        inputs,
        EXAMPLE,
        trained=lambda: Call(kind.from_pretrained(name), call).eval(),
    )


def text_encoder(kind: Any, name: str, output: str = "last_hidden_state", **config: Any) -> Model:
    return hub_model(
        kind, name, config, lambda model, ids, mask: model(ids, mask)[output], TOKENS, MASK
    )


def detr(model: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
    result = model(image)
    return result.logits, result.pred_boxes


MODELS: dict[str, Model] = {
    "resnet18": timm_model("resnet18.a1_in1k"),
    "resnet50": vision(torchvision.models.resnet50),
    "mobilenet_v2": vision(torchvision.models.mobilenet_v2),
    "googlenet": vision(lambda: torchvision.models.GoogLeNet(aux_logits=False, init_weights=False)),
    "convnext_t": vision(torchvision.models.convnext_tiny, ANY_IMAGE),
    "efficientnet_b0": vision(torchvision.models.efficientnet_b0, ANY_IMAGE),
    "vit_b16": vision(lambda: timm.create_model("vit_base_patch16_224")),
    "unet": vision(networks.UNet, ANY_IMAGE),
    "detector": vision(networks.Detector, ANY_IMAGE),
    "detector_nms": vision(
        lambda: Call(networks.Detector(), networks.detect_with_nms),
        Input("image", (1, 3, "height", "width")),
    ),
    "detr": hub_model(hf.DetrForObjectDetection, "facebook/detr-resnet-50", {}, detr, ANY_IMAGE),
    "dinov2": hub_model(
        hf.Dinov2Model,
        "facebook/dinov2-small",
        {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518},
        lambda model, image: model(image).last_hidden_state,
        ANY_IMAGE,
    ),
    "bert": text_encoder(hf.BertModel, "google-bert/bert-base-uncased"),
    "bert_pooled": text_encoder(hf.BertModel, "google-bert/bert-base-uncased", "pooler_output"),
    "minilm": text_encoder(hf.BertModel, "sentence-transformers/all-MiniLM-L6-v2", **MINILM),
    "roberta": text_encoder(hf.RobertaModel, "FacebookAI/roberta-base"),
    "gpt2": hub_model(
        hf.GPT2LMHeadModel,
        "openai-community/gpt2",
        {},
        lambda model, ids: model(ids).logits,
        TOKENS,
    ),
    "gpt2_past": hub_model(
        hf.GPT2LMHeadModel, "openai-community/gpt2", {}, networks.decode_with_past, TOKENS, *PAST
    ),
    "t5": hub_model(
        hf.T5ForConditionalGeneration,
        "google-t5/t5-small",
        {},
        lambda model, ids, mask, target: model(ids, mask, target, use_cache=False).logits,
        TOKENS,
        MASK,
        TARGET,
    ),
    "whisper_encoder": hub_model(
        hf.WhisperModel,
        "openai/whisper-small",
        WHISPER_SMALL | {"decoder_layers": 1},
        lambda model, features: model.encoder(features).last_hidden_state,
        Input("input_features", ("batch", 80, 3000)),
    ),
    "whisper_decoder": hub_model(
        hf.WhisperModel,
        "openai/whisper-small",
        WHISPER_SMALL | {"encoder_layers": 1},
        lambda model, ids, audio: model.decoder(ids, None, audio)[0],
        TARGET,
        Input("encoder_hidden_states", ("batch", 1500, 768)),
    ),
    "lstm": Model(
        lambda: Call(nn.LSTM(256, 512, 2, batch_first=True), lambda lstm, x: lstm(x)[0]),
        (Input("sequence", ("batch", "length", 256)),),
        EXAMPLE,
    ),
    "matmul": Model(
        lambda: nn.Linear(4096, 4096, bias=False), (Input("x", ("batch", 4096)),), EXAMPLE
    ),
}


def _operator(function: Callable[..., Tensor], *dims: int, operands: int = 1) -> Model:
    inputs = tuple(Input(f"x{index}", ("batch", *dims)) for index in range(operands))
    return Model(lambda: Call(nn.Identity(), lambda _, *x: function(*x)), inputs, EXAMPLE)


def _layer(construct: Callable[[], nn.Module], *dims: int) -> Model:
    return Model(construct, (Input("x0", ("batch", *dims)),), EXAMPLE)


# Single memory-bound operators. At batch 64 the largest tensor of each holds 256 MiB.
OPERATORS: dict[str, Model] = {
    "copy": _operator(torch.neg, 1024, 1024),  # A true copy needs no kernel in inferd.
    "add_relu": _operator(lambda a, b: torch.relu(a + b), 1024, 1024, operands=2),
    "gelu": _layer(nn.GELU, 1024, 1024),
    "transpose": _operator(lambda x: x.transpose(1, 2).contiguous(), 1024, 1024),
    "concat": _operator(lambda a, b: torch.cat([a, b], 2), 1024, 512, operands=2),
    "reduce_first": _operator(lambda x: x.sum(0), 1024, 1024),
    "reduce_middle": _operator(lambda x: x.sum(1), 1024, 1024),
    "reduce_last": _operator(lambda x: x.sum(2), 1024, 1024),
    "softmax": _layer(lambda: nn.Softmax(-1), 1024, 1024),
    "layer_norm": _layer(lambda: nn.LayerNorm(1024), 1024, 1024),
    "group_norm": _layer(lambda: nn.GroupNorm(32, 256), 256, 64, 64),
    "max_pool": _layer(lambda: nn.MaxPool2d(3, 2, 1), 64, 128, 128),
    "resize": _layer(lambda: nn.Upsample(scale_factor=2, mode="bilinear"), 64, 64, 64),
    "depthwise": _layer(lambda: nn.Conv2d(64, 64, 3, padding=1, groups=64), 64, 128, 128),
}
