"""Sizes the classifier when the config does not."""

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.utils import get_model, get_train_dataset, is_training


@HOOKS.register_module()
class NumClassesHook(Hook):
    """Resizes the classifier to the training identities, for a Runner built outside the commands.

    The commands set `model.num_classes` before the Runner exists, which leaves nothing to do here.
    """

    priority = 'HIGHEST'

    def before_run(self, runner: Runner) -> None:
        if not is_training(runner):
            return
        model, num_classes = get_model(runner), len(get_train_dataset(runner).identities)
        if model.networks[0].classifier.shape[1] == num_classes:
            return
        for network in model.networks:
            previous = network.classifier
            network.set_num_classes(num_classes)
            for group in runner.optim_wrapper.optimizer.param_groups:
                group['params'][:] = [
                    network.classifier if parameter is previous else parameter
                    for parameter in group['params']
                ]
        if runner.distributed:  # the wrapper reduces the gradient of the previous parameter
            runner.model = runner.wrap_model(runner.cfg.get('model_wrapper_cfg'), model)
