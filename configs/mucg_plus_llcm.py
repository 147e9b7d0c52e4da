_base_ = 'mucg_llcm.py'

globals().update(__import__('mucg_plugin').changes_of('mucg_plus_sysu'))
