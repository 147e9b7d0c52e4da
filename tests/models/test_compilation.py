import pytest
import torch
from mmengine.optim import OptimWrapper
from support import StatefulHead, build_model, make_random_batch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from mucg_plugin.models.compilation import select_compile_options
from mucg_plugin.models.heads import MCLHead


@pytest.fixture(autouse=True)
def _reset_compiler():
    torch.compiler.reset()


def compute_losses_and_gradients(model, progress):
    torch.manual_seed(0)
    model.zero_grad()
    for network in model.networks:
        network.progress.fill_(progress)
    losses = model(*make_random_batch(), mode='loss')
    model.parse_losses(losses)[0].backward()
    return losses, {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def build_compiled_model(config, backend, **options):
    model = build_model(config, compile_stages={'backend': backend, 'fullgraph': True, **options})
    for network in model.networks:
        network.configure_compilation()
    return model


@pytest.mark.parametrize('config', ['mucg_custom', 'ward/dpis'])
def test_loss_compiles_to_one_graph_that_equals_eager_mode(config):
    counter = CompileCounterWithBackend('aot_eager')
    compiled, eager = build_compiled_model(config, counter), build_model(config)
    for progress in (0.0, 0.01, 0.5):
        assert_close(
            compute_losses_and_gradients(compiled, progress),
            compute_losses_and_gradients(eager, progress),
            rtol=1e-3,
            atol=1e-4,
        )
    assert counter.frame_count == 1


def test_user_heads_run_eagerly_without_recompilation():
    class ScheduledMCLHead(MCLHead):
        def loss(self, inputs):
            self.loss_weight += 1
            return super().loss(inputs)

    counter = CompileCounterWithBackend('eager')
    models = build_compiled_model('mucg_custom', counter), build_model()
    for model in models:
        model.heads.update({'stateful': StatefulHead(), 'mcl': ScheduledMCLHead()})
    for _ in range(3):
        assert_close(*(compute_losses_and_gradients(model, 0.5) for model in models))
    assert (counter.frame_count, models[0].heads.stateful.call_count) == (1, 3)


def test_compiler_failure_falls_back_to_eager_mode():
    def fail(graph, inputs):
        raise RuntimeError('Failed to find C compiler')

    models = build_compiled_model('mucg_custom', fail), build_model()
    assert_close(*(compute_losses_and_gradients(model, 0.5) for model in models))


@pytest.mark.parametrize(
    ('setting', 'device', 'accumulates_gradients', 'expected_cuda_graphs'),
    [
        (True, 'cuda', False, True),
        (True, 'cuda', True, False),
        (True, 'cpu', False, False),
        (False, 'cuda', False, None),
    ],
)
def test_option_selection(setting, device, accumulates_gradients, expected_cuda_graphs):
    options = select_compile_options(setting, torch.device(device), accumulates_gradients)
    assert (options and options['options']['triton.cudagraphs']) == expected_cuda_graphs


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.calls.append((function, getattr(result, 'shape', None)))
        return result


def record_step(model, seed, batch_size=8):
    torch.manual_seed(seed)
    _, info = make_random_batch()
    info = info._replace(
        labels=torch.randint(5, (4,)).repeat(2),
        confidence=torch.rand(8),
        is_synthetic=torch.rand(8) < 0.5,
    )
    images = torch.randint(256, (batch_size, 3, 48, 24), dtype=torch.uint8)
    optim_wrapper = OptimWrapper(torch.optim.Adam(model.parameters(), fused=True))
    with OperatorRecorder() as recorder:
        model.train_step({'inputs': images, 'data_samples': info}, optim_wrapper)
    return recorder.calls


@pytest.mark.parametrize('config', ['mucg_plus_custom', 'ward/dpis', 'ward/otla'])
def test_step_has_no_data_dependent_shape_or_scalar_read(config):
    first, second = (record_step(build_model(config), seed) for seed in (0, 1))
    assert first == second
    assert not {
        function for function, _ in first if torch.Tag.data_dependent_output in function.tags
    }
    assert not {
        function
        for function, _ in first
        # Indexing has this tag for boolean masks, which would make the two records differ.
        if torch.Tag.dynamic_output_shape in function.tags and 'index' not in str(function)
    }


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
def test_16_bit_precision_stays_in_the_backbone_under_an_outer_autocast(dtype):
    model, dtypes = build_model(precision=str(dtype).removeprefix('torch.')), {}
    layers = {
        'backbone': model.encoder.backbone.network.layer4[0].conv1,
        'head': model.heads.adversarial.discriminator[0],
    }
    for name, layer in layers.items():
        layer.register_forward_hook(lambda _, __, out, name=name: dtypes.update({name: out.dtype}))
    with torch.autocast('cpu', torch.float16):  # as AmpOptimWrapper does
        model(*make_random_batch(), mode='loss')
    assert dtypes == {'backbone': dtype, 'head': torch.float32}
