"""The same as `mucg test`."""

from _launch import launch

if __name__ == '__main__':
    launch('test')
