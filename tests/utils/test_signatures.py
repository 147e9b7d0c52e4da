import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from matplotlib.figure import Figure
from PIL import Image

from mucg_plugin.utils.file_io import encode_csv, encode_json
from mucg_plugin.utils.signatures import add_signature, verify_signature
from mucg_plugin.visualization.figures import render_figure

FORMATS = ['csv', 'json', 'html', 'md', 'tex', 'py', 'png', 'pdf', 'svg', 'onnx']


def make_content(file_format):
    match file_format:
        case 'csv':
            return encode_csv([('path', 'identity'), ('a.png', '7')])
        case 'json':
            return encode_json({'metrics': {'mAP': 1}})
        case 'png' | 'pdf' | 'svg':
            return render_figure(Figure((1, 1)), file_format)
        case 'onnx':
            return onnx.ModelProto(producer_name='pytorch').SerializeToString()
    return b'value = 1\n'


def make_signed_content(file_format):
    return add_signature(make_content(file_format), 'plot', file_format)


@pytest.mark.parametrize('file_format', FORMATS)
def test_signature_is_valid_only_for_its_kind(file_format):
    content = make_signed_content(file_format)
    assert verify_signature(content, 'plot', file_format)
    assert not verify_signature(content, 'report', file_format)


@pytest.mark.parametrize('file_format', FORMATS)
def test_any_edit_invalidates_signature(file_format):
    content = make_signed_content(file_format)
    for edited in (b'#' + content[1:], content + b'note', content[:-1]):
        assert not verify_signature(edited, 'plot', file_format)


def test_signed_png_has_valid_chunks_and_equal_pixels():
    signed = make_signed_content('png')
    Image.open(io.BytesIO(signed)).verify()
    expected = Image.open(io.BytesIO(make_content('png')))
    assert np.array_equal(Image.open(io.BytesIO(signed)), expected)


def test_signed_pdf_has_valid_cross_reference_offset():
    signed = make_signed_content('pdf')
    offset = int(re.search(rb'startxref\n(\d+)\n%%EOF\n\Z', signed)[1])
    assert signed[offset:].startswith(b'xref')


def test_signed_svg_is_valid_xml():
    assert ElementTree.fromstring(make_signed_content('svg')).tag.endswith('svg')


def test_signed_json_keeps_its_entries():
    assert json.loads(make_signed_content('json'))['metrics'] == {'mAP': 1}


def test_onnx_signature_is_a_metadata_entry():
    model = onnx.load_from_string(make_signed_content('onnx'))
    assert model.producer_name == 'pytorch'
    assert [entry.key for entry in model.metadata_props] == ['signature']
