"""Self-contained HTML pages, with escaped values and embedded images."""

import base64
import io
import shlex
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from mucg_plugin.utils.output_guard import Output, write_output
from mucg_plugin.visualization.figures import render_figure
from mucg_plugin.visualization.image_grid import Thumbnail


def write_page(output: Output, template: str, **values: Any) -> None:
    """Render the Jinja `template` with `values`, and write it to `output`."""
    environment = Environment(loader=PackageLoader('mucg_plugin.visualization'), autoescape=True)
    environment.filters |= {'embed': encode_data_url, 'shell_quote': shlex.quote}
    write_output(output, environment.get_template(template).render(values))


def encode_data_url(image: Figure | Thumbnail | Image.Image) -> str:
    """Return a `data:` URL with a figure as PNG, or with another image as JPEG."""
    if isinstance(image, Thumbnail):
        image = image.load_image()
    if isinstance(image, Figure):
        file_format, content = 'png', render_figure(image, 'png')
    else:
        buffer = io.BytesIO()
        image.save(buffer, 'JPEG', quality=85)
        file_format, content = 'jpeg', buffer.getvalue()
    return f'data:image/{file_format};base64,{base64.b64encode(content).decode()}'
