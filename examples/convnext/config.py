# Replaces the backbone with ConvNeXt. Requires `pip install timm`.
_base_ = __import__('mucg_plugin').config_path('ward/mucg')

model = dict(
    backbone=dict(
        _delete_=True,
        type='TIMMBackbone',
        model_name='convnext_atto',
        init_cfg=dict(type='Pretrained', checkpoint='hf://timm/convnext_atto.d2_in1k'),
    )
)
