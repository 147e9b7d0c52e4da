"""`mucg check-data` and `mucg score-features`."""

from typing import Any

from mmengine.dataset import DefaultSampler
from mmengine.utils.dl_utils import set_multi_processing
from mmpretrain.registry import DATA_SAMPLERS
from torch import Tensor

from mucg_plugin.apis.config import build_dataset, load_config
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.identity_overlap import build_training_metadata, check_identity_overlap
from mucg_plugin.evaluation.features import load_features_by_path
from mucg_plugin.evaluation.reranking import list_reranking_options
from mucg_plugin.evaluation.results import format_results, make_results
from mucg_plugin.evaluation.scoring import score_protocols
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import encode_json
from mucg_plugin.utils.output_guard import Output, check_outputs, write_output
from mucg_plugin.utils.tables import format_table


def check_data(
    config: str, data_root: str | None = None, cfg_options: dict[str, Any] | None = None
) -> None:
    """Print the split sizes, decode every image, and raise `MUCGError` for invalid data."""
    set_multi_processing()  # use fork like Runner, so that workers do not reimport PyTorch
    cfg = load_config(config, cfg_options, data_root=data_root)
    train = build_dataset(cfg, 'train')
    datasets = {'train': train, 'test': build_dataset(cfg, 'test')}
    if train.index.val or cfg.get('val_dataloader'):
        datasets = {'train': train, 'val': build_dataset(cfg, 'val')} | datasets
    rows = [['split', 'identities', 'visible', 'infrared']]
    for name, dataset in datasets.items():
        rows.append([name, *map(str, dataset.get_split_counts(dataset.split))])
        if name in dataset.PUBLISHED:
            rows.append([f'{name}, published', *map(str, dataset.PUBLISHED[name])])
    print(format_table(rows), flush=True)
    warnings = _validate_datasets(train, list(datasets.values())[1:])
    # One batch exercises the checks of the batch sampler and the pipeline.
    loader = cfg.train_dataloader
    batch_sampler = DATA_SAMPLERS.build(
        loader.batch_sampler,
        default_args={'sampler': DefaultSampler(train, seed=0), 'batch_size': loader.batch_size},
    )
    train.__getitems__(next(iter(batch_sampler)))
    for warning in dict.fromkeys(warnings):
        print(f'warning: {warning}.')
    print('The dataset is valid for training.')
    if not datasets['test'].records:
        print('It has no test split to score.')


def _validate_datasets(train: VIReIDDataset, others: list[VIReIDDataset]) -> list[str]:
    """Return the warnings. Those of `others` that are splits of `train` are checked with it."""
    splits = [
        dataset
        for dataset in others
        if (dataset.root, dataset.records) == (train.root, train.index.splits[dataset.split])
    ]
    records = {record.path: record for dataset in (train, *splits) for record in dataset.records}
    warnings = train.validate(train.files.inspect_images(list(records.values())))
    for dataset in others:
        if dataset in splits:
            warnings += dataset.validate()
        else:
            warnings += dataset.validate(dataset.files.inspect_images(dataset.records))
            check_identity_overlap([build_training_metadata(train)], dataset)
    return warnings


def score_features(
    config: str,
    features: str,
    data_root: str | None = None,
    out: str | None = None,
    rerank: bool | str = False,
    cfg_options: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Evaluate a feature file with the protocols of the config's dataset. No image is opened.

    Args:
        features: An .npz file with the arrays `paths` and `features`.
        out: A JSON file to write the results to.
        rerank: True for k-reciprocal re-ranking, or 'cross-modality'.

    Returns:
        The results, in the format of results.json.

    Raises:
        MUCGError: If the dataset or the feature file is invalid, or `out` would replace a file
            other than its earlier output.
    """
    if out:
        check_outputs([Output(out, output_kinds.FEATURE_SCORES)], [config, features])
    dataset, feature_matrix, test_time_options = load_test_features(
        config, features, data_root, cfg_options
    )
    test_time_options += list_reranking_options(rerank)
    protocols = score_protocols(feature_matrix, dataset.index.test, dataset.protocols(), rerank)
    results = make_results(dataset.get_metadata(), protocols, test_time_options, features=features)
    print(format_results(results))
    if out:
        write_output(Output(out, output_kinds.FEATURE_SCORES), encode_json(results))
    return results


def load_test_features(
    config: str, features: str, data_root: str | None, cfg_options: dict[str, Any] | None
) -> tuple[VIReIDDataset, Tensor, list[str]]:
    """Return the test dataset, its (images, channels) features and their test-time options."""
    dataset = build_dataset(load_config(config, cfg_options, data_root=data_root), 'test')
    for warning in dataset.validate():
        print(f'warning: {warning}.')
    if not dataset.index.test:
        raise MUCGError(f'{dataset.root} has no test split to score.')
    return dataset, *load_features_by_path(features, [record.path for record in dataset.index.test])
