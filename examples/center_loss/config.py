# An experiment outside the package: mucg train examples/center_loss/config.py
_base_ = __import__('mucg_plugin').config_path('mucg_demo')

custom_imports = dict(imports=['mucg_plugin', 'center_head'])
model = dict(heads=dict(center=dict(type='CenterHead', loss_weight=0.5)))
