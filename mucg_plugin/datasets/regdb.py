"""RegDB (Nguyen et al., Sensors 2017)."""

from typing import Any, ClassVar

from mmpretrain.registry import DATASETS

from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.index import DataIndex, find_label_mismatches, read_labeled_list
from mucg_plugin.utils.errors import MUCGError


@DATASETS.register_module()
class RegDB(VIReIDDataset):
    """One trial of RegDB. Each trial splits the identities differently and needs its own model.

    Args:
        data_root: The dataset's root directory.
        trial: The trial number, from 1 to 10.
        **kwargs: See `VIReIDDataset`.
    """

    HELP = (
        'Request RegDB at dm.dongguk.edu/link.html. The root contains Visible/<identity>/, '
        'Thermal/<identity>/ and idx/{train,test}_{visible,thermal}_<trial>.txt. The lists come '
        'with the AGW repackaging; scores on a custom split are not comparable.'
    )
    PUBLISHED: ClassVar = {'train': (206, 2060, 2060), 'test': (206, 2060, 2060)}

    def __init__(self, data_root: str, trial: int = 1, **kwargs: Any) -> None:
        if trial not in range(1, 11):
            raise MUCGError(f'trial must be from 1 to 10, not {trial!r}.')
        self.trial = trial
        super().__init__(data_root, **kwargs)

    def read_index(self) -> DataIndex:
        if not (self.root / 'idx').is_dir():
            raise MUCGError(f'{self.root} has no idx directory. {self.HELP}')
        index = DataIndex()
        for split, records in (('train', index.train), ('test', index.test)):
            visible, thermal = (
                list(read_labeled_list(self.root, name, is_infrared, index.errors))
                for is_infrared, name in (
                    (False, f'idx/{split}_visible_{self.trial}.txt'),
                    (True, f'idx/{split}_thermal_{self.trial}.txt'),
                )
            )
            records += [record for record, _ in visible + thermal]
            # Training does not use the labels of the thermal list, so they are not validated.
            index.errors += find_label_mismatches(visible + thermal if split == 'test' else visible)
        return index

    def get_metadata(self) -> dict[str, Any]:
        return {**super().get_metadata(), 'trial': self.trial}
