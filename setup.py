import re
from pathlib import Path

from setuptools import find_packages, setup

# Parsed instead of imported: the dependencies are not installed at build time.
INIT_SOURCE = Path('mucg_plugin/__init__.py').read_text(encoding='utf-8')

setup(
    name='mucg_plugin',
    version=re.search(r"__version__ = '(.+)'", INIT_SOURCE)[1],
    description='Semi-supervised visible-infrared person re-identification for MMEngine',
    long_description=Path('README.md').read_text(encoding='utf-8'),
    long_description_content_type='text/markdown',
    license='Apache-2.0',
    python_requires='>=3.14',
    packages=[*find_packages(include=['mucg_plugin*', 'mucg_cli*']), 'mucg_plugin.configs'],
    package_dir={'mucg_plugin.configs': 'configs'},
    package_data={
        'mucg_plugin.configs': ['**/*.py'],
        'mucg_plugin': ['py.typed', '**/*.html', '**/*.js'],
    },
    entry_points={'console_scripts': ['mucg = mucg_cli:main']},
    install_requires=[
        'torch>=2.16',
        'torchvision',
        'mmengine==0.11.0rc3',
        'mmcv-lite==2.0.1',  # later versions install an OpenCV that needs X11 and OpenGL
        'mmpretrain==1.2.0',
        'opencv-python-headless',
        'setuptools',  # MMEngine imports distutils
        'faiss-cpu',
        'filelock',
        'huggingface_hub',
        'jinja2',
        'matplotlib',
        'numpy',
        'pillow>=13',
        'psutil',
        'safetensors',
        'scikit-learn',
        'scipy',
        'simplejpeg',  # reports the corrupt JPEG data that Pillow decodes as gray
        'tabulate',
        'tqdm',
    ],
    extras_require={
        'onnx': ['onnx', 'onnxruntime', 'onnxscript'],
        'dev': [
            'build',
            'hypothesis',
            'mypy',
            'onnx',
            'onnxruntime',
            'onnxscript',
            'playwright',
            'POT',
            'pytest',
            'pytest-xdist',
            'ruff',
            'tensorboard',
            'timm',
            'types-tabulate',
        ],
    },
)
