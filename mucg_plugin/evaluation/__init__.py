from mucg_plugin.evaluation.metric import VIReIDMetric

__all__ = ['VIReIDMetric']
