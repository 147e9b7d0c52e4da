# A head with state, outside the package: mucg train examples/cluster_memory/config.py
_base_ = __import__('mucg_plugin').config_path('mucg_demo')

custom_imports = dict(imports=['mucg_plugin', 'memory_head'])
model = dict(heads=dict(memory=dict(type='ClusterMemoryHead', momentum=0.2)))
