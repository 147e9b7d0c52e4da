_base_ = 'mucg.py'

globals().update(__import__('mucg_plugin').changes_of('baselines/otla'))
