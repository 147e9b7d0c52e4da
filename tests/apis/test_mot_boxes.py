import pytest
from PIL import Image

from mucg_plugin import MUCGError
from mucg_plugin.apis.mot_boxes import read_boxes

ROWS = '2,7,11,6,10.2,20,1,-1,-1,-1\n1,-1,-4,1,15,500,0.9,-1,-1,-1\n'


@pytest.fixture
def read_text_boxes(tmp_path):
    def read(text, names=('cam3_001.png', 'cam3_002.png')):
        for name in names:
            Image.new('L', (40, 30)).save(tmp_path / name)
        (path := tmp_path / 'boxes.txt').write_text(text)
        crops = read_boxes(path, [str(tmp_path / name) for name in names])
        return [(crop.frame[-7:], crop.box, track_id) for crop, track_id in crops]

    return read


@pytest.mark.parametrize(
    'text',
    [
        ROWS,
        '\ufeff' + ROWS.replace('\n', '\r\n\r\n'),
        ROWS.replace(',', ';').replace('.', ','),
        ROWS.replace(',', '  '),
        ROWS.replace(',', ', '),
        'Camera 3, exported by the tracker\nframe,id,bb_left,bb_top,bb_width,bb_height\n' + ROWS,
        '# Exported: 2026-08-22\nFrame,Track,X,Y,W,H\n' + ROWS,
        ROWS + '1,8,5,5,10,10,0\n1,9,100,5,10,10,1\n',
    ],
)
def test_boxes_count_from_1_and_are_clipped(read_text_boxes, text):
    expected = [('001.png', (0, 0, 10, 30), -1), ('002.png', (10, 5, 20, 25), 7)]
    assert read_text_boxes(text) == expected


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('frame,id,x1,y1,x2,y2\n' + ROWS, 'line 1: expected the numbers frame, id, left'),
        ('frame,id,x_center,y_center,w,h\n' + ROWS, 'line 1: expected'),
        ('id,frame,left,top,width,height\n' + ROWS, 'line 1: expected'),
        ('1,1,5,5,10\n' + ROWS, 'line 1: expected'),
        (ROWS + '1,1,5,5,nan,10\n', 'line 3: expected'),
        (ROWS + '1,1,5,5,-3,10\n', 'line 3: expected'),
        (ROWS + '3,1,5,5,10,10\n', 'line 3: no image has the frame number 3'),
        ('', 'no box'),
    ],
)
def test_invalid_rows_are_rejected(read_text_boxes, text, message):
    with pytest.raises(MUCGError, match=message):
        read_text_boxes(text)


@pytest.mark.parametrize(
    ('name', 'message'), [('0.png', 'is frame 0'), ('b01.png', 'same frame number')]
)
def test_ambiguous_frames_are_rejected(read_text_boxes, name, message):
    with pytest.raises(MUCGError, match=message):
        read_text_boxes(ROWS, ('1.png', '2.png', name))
