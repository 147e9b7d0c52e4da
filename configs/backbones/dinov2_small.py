# Replaces the backbone with DINOv2-small, as in `ward/mucg+backbones/dinov2_small`.
# Requires `pip install timm`.
_base_ = '../mucg_custom.py'

model = dict(
    backbone=dict(
        _delete_=True,
        type='TIMMBackbone',
        model_name='vit_small_patch14_dinov2.lvd142m',
        # Accept any `image_size`, padded to a multiple of the 14-pixel patch.
        dynamic_img_size=True,
        dynamic_img_pad=True,
        drop_path_rate=0.1,
        init_cfg=dict(type='Pretrained', checkpoint='hf://timm/vit_small_patch14_dinov2.lvd142m'),
    )
)
# The backbone has 1/100 of the schedule's learning rate, and no weight decay.
optim_wrapper = dict(
    optimizer=dict(type='AdamW', weight_decay=0.05),
    paramwise_cfg=dict(_delete_=True, custom_keys=dict(backbone=dict(lr_mult=0.01, decay_mult=0))),
)
