default_scope = 'mmpretrain'
custom_imports = dict(imports=['mucg_plugin'])
randomness = dict(seed=0)

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50),
    checkpoint=dict(type='AtomicCheckpointHook', interval=1, max_keep_ckpts=2),
    config_validation=dict(type='ConfigValidationHook'),
    num_classes=dict(type='NumClassesHook'),
    head_state=dict(type='HeadStateHook'),
    head_epoch=dict(type='HeadEpochHook'),
    train_step=dict(type='TrainStepHook'),
    step_seed=dict(type='StepSeedHook'),
    sync_buffers=dict(type='AverageBuffersHook'),
    calibration=dict(type='CalibrationHook'),
    work_dir_guard=dict(type='WorkDirGuardHook'),
    checkpoint_loading=dict(type='CheckpointLoadingHook'),
    run_record=dict(type='CheckpointMetaHook'),
    identity_overlap=dict(type='IdentityOverlapHook'),
    results=dict(type='FinalEvaluationHook'),
)

env_cfg = dict(
    cudnn_benchmark=True,  # randomness.deterministic turns it off
    mp_cfg=dict(opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),
)
model_wrapper_cfg = dict(type='VIReIDDataParallel')
visualizer = dict(type='Visualizer', vis_backends=[dict(type='LocalVisBackend')])
