"""`mucg export`: an encoder-only checkpoint and ONNX models."""

import importlib.util
import json
from pathlib import Path

import torch
from torch import Tensor, nn

from mucg_plugin.apis.inferencer import VIReIDInferencer
from mucg_plugin.checkpoint.io import read_checkpoint, write_checkpoint
from mucg_plugin.checkpoint.schema import FORMAT_VERSION, build_slim_checkpoint
from mucg_plugin.structures.image_record import MODALITIES
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.output_guard import Output, check_outputs, find_same_file, write_output

_INPUT_AXES = ('batch', 'height', 'width')
_LANCZOS_RADIUS = 3


def export_model(checkpoint: str, out: str, onnx: bool = False) -> None:
    """Write slim.pth to the directory `out` and, if `onnx`, one ONNX model per modality.

    Raises:
        MUCGError: If the checkpoint is invalid, or an output would replace it or another file.
    """
    if onnx and not importlib.util.find_spec('onnxscript'):
        raise MUCGError('--onnx requires: pip install onnx onnxscript onnxruntime')
    slim_path = Path(out, 'slim.pth')
    onnx_paths = {modality: Path(out, f'{modality}.onnx') for modality in MODALITIES if onnx}
    outputs = [Output(path, output_kinds.ONNX_MODEL) for path in onnx_paths.values()]
    # `export DIR/slim.pth DIR --onnx` adds the ONNX models to an earlier export.
    writes_slim = not (onnx and find_same_file(slim_path, [checkpoint]))
    if writes_slim:
        outputs.insert(0, Output(slim_path, output_kinds.SLIM_CHECKPOINT))
    check_outputs(outputs, [checkpoint])
    if writes_slim:
        write_checkpoint(build_slim_checkpoint(read_checkpoint(checkpoint)), slim_path)
    if onnx:
        inferencer = VIReIDInferencer(slim_path, 'cpu', precision='float32')
        for modality, path in onnx_paths.items():
            write_onnx(inferencer, modality, path)
    print(f'Wrote {", ".join(str(output.path) for output in outputs)}.')


def write_onnx(inferencer: VIReIDInferencer, modality: str, path: Path) -> None:
    """Export a graph from (batch, height, width, 3) uint8 RGB of any size to its features."""
    example_input = torch.zeros(2, *inferencer.image_size, 3, dtype=torch.uint8)
    program = torch.onnx.export(
        _Uint8InputEncoder(inferencer, modality).eval(),
        (example_input,),
        input_names=['images'],
        output_names=['features'],
        dynamic_shapes=({n: torch.export.Dim(name) for n, name in enumerate(_INPUT_AXES)},),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    preprocessing = {
        **inferencer.encoder.preprocessing,
        'input': 'uint8 RGB, (batch, height, width, 3)',
        'resize': 'Pillow Lanczos, ignoring the aspect ratio',
        'resized_in_graph': True,
        'normalized_in_graph': True,
    }
    program.model.metadata_props.update(
        format_version=str(FORMAT_VERSION),
        modality=modality,
        preprocessing=json.dumps(preprocessing),
    )
    write_output(Output(path, output_kinds.ONNX_MODEL), program.model_proto.SerializeToString())


def resize_lanczos(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize (..., height, width) pixels as Pillow's Lanczos filter does, up to rounding.

    ONNX's Resize has no Lanczos mode, so each axis is a matrix product. As in Pillow, each pass is
    rounded to 8 bits.
    """
    pixels = images.float()
    for output_size in size[::-1]:
        positions = torch.arange(pixels.shape[-1], dtype=torch.float32)[:, None] + 0.5
        scale = (positions.max() + 0.5) / output_size
        centers = (torch.arange(output_size, dtype=torch.float32) + 0.5) * scale
        distances = ((positions - centers).abs() / scale.clamp(min=1)).clamp(min=1e-4)
        angles = torch.pi * distances
        kernel = angles.sin() * (angles / _LANCZOS_RADIUS).sin() / angles.square()
        weights = kernel * (distances < _LANCZOS_RADIUS)
        pixels = (pixels @ (weights / weights.sum(0)) + 0.5).floor().clamp(0, 255).mT
    return pixels


class _Uint8InputEncoder(nn.Module):
    def __init__(self, inferencer: VIReIDInferencer, modality: str) -> None:
        super().__init__()
        self.encoder, self.preprocessor = inferencer.encoder, inferencer.preprocessor
        self.modality, self.image_size = modality, inferencer.image_size

    def forward(self, images: Tensor) -> Tensor:
        resized = resize_lanczos(images.permute(0, 3, 1, 2), self.image_size)
        normalized = self.preprocessor.normalize(resized)
        return self.encoder(normalized, self.modality)[0]
