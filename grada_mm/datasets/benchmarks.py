"""The benchmarks, as one table."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import permutations

from grada_mm.errors import GradaError, unknown


def name_key(name: str) -> str:
    """What is left of a class's or folder's name without case, and with spaces and underscores alike."""
    return re.sub(r'[\s_]+', '_', unicodedata.normalize('NFC', name).strip().casefold())


@dataclass(frozen=True)
class Domain:
    name: str
    abbreviation: str
    images: int  # 0 where it is not known
    aliases: tuple[str, ...] = ()
    test_images: int | None = None  # where the benchmark holds a test list out

    @property
    def spellings(self) -> list[str]:
        """The names that its folder and lists go by, as keys."""
        return [name_key(name) for name in (self.name, *self.aliases)]


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    page: str
    layout: str
    class_names: str | tuple[str, ...]
    domains: tuple[Domain, ...]
    pairs: str | tuple[str, ...] = ''  # the standard tasks as 'source:target ...'; empty means every pair
    shot_pairs: str = ''  # the same for semi-supervised runs, where they differ
    metric: str = 'accuracy'
    lists: tuple[str, ...] = ('labeled_source_images_{}.txt', '{}_list.txt', '{}.txt')
    test_lists: tuple[str, ...] = ()
    test_layout: str = ''  # where a user's own benchmark keeps a domain's test images
    needs_lists: bool = False  # the folders do not hold the labels or the split
    labels_by_number: bool = False  # the folders are not the classes
    has_other_classes: bool = False  # the archive holds classes that the benchmark leaves out
    dataset: str = 'BenchmarkDataset'

    @property
    def classes(self) -> list[str]:
        return _words(self.class_names)

    def domain(self, name: object) -> Domain:
        """The domain with this name, alias, abbreviation or, if only one starts so, initial."""
        key = name_key(str(name))
        found = [domain for domain in self.domains if key in (*domain.spellings, name_key(domain.abbreviation))]
        found = found or [domain for domain in self.domains if key == domain.name[0].casefold()]
        if len(found) != 1:
            raise unknown(f'{self.title} domain', name, [domain.name for domain in self.domains])
        return found[0]

    def tasks(self, shots: int = 0) -> list[tuple[str, str]]:
        """Each standard task's source and target. Several sources are joined by '+'."""
        listed = [self._task(pair) for pair in _words((shots and self.shot_pairs) or self.pairs)]
        return listed or list(permutations((domain.name for domain in self.domains), 2))

    def _task(self, pair: str) -> tuple[str, str]:
        sources, colon, target = pair.partition(':')
        if not colon:
            raise GradaError(f'A task of {self.title} is written SOURCE:TARGET, not {pair!r}.')
        return '+'.join(self.domain(name).name for name in sources.split('+')), self.domain(target).name


def _words(names: str | tuple[str, ...]) -> list[str]:
    return names.split() if isinstance(names, str) else list(names)


_OFFICE_HOME = """
    Alarm_Clock Backpack Batteries Bed Bike Bottle Bucket Calculator Calendar Candles Chair Clipboards Computer
    Couch Curtains Desk_Lamp Drill Eraser Exit_Sign Fan File_Cabinet Flipflops Flowers Folder Fork Glasses Hammer
    Helmet Kettle Keyboard Knives Lamp_Shade Laptop Marker Monitor Mop Mouse Mug Notebook Oven Pan Paper_Clip Pen
    Pencil Postit_Notes Printer Push_Pin Radio Refrigerator Ruler Scissors Screwdriver Shelf Sink Sneakers Soda
    Speaker Spoon Table Telephone ToothBrush Toys Trash_Can TV Webcam
"""
_DOMAINNET_126 = """
    aircraft_carrier alarm_clock ant anvil asparagus axe banana basket bathtub bear bee bird blackberry blueberry
    bottlecap broccoli bus butterfly cactus cake calculator camel camera candle cannon canoe carrot castle cat
    ceiling_fan cello cell_phone chair chandelier coffee_cup compass computer cow crab crocodile cruise_ship dog
    dolphin dragon drums duck dumbbell elephant eyeglasses feather fence fish flamingo flower foot fork frog giraffe
    goatee grapes guitar hammer helicopter helmet horse kangaroo lantern laptop leaf lion lipstick lobster
    microphone monkey mosquito mouse mug mushroom onion panda peanut pear peas pencil penguin pig pillow pineapple
    potato power_outlet purse rabbit raccoon rhinoceros rifle saxophone screwdriver sea_turtle see_saw sheep shoe
    skateboard snake speedboat spider squirrel strawberry streetlight string_bean submarine swan table teapot
    teddy-bear television The_Eiffel_Tower The_Great_Wall_of_China tiger toe train truck umbrella vase watermelon
    whale zebra
"""
_MINI_DOMAINNET = """
    airplane ambulance apple backpack banana bathtub bear bed bee bicycle bird book bridge bus cake calculator
    camera car cat chair clock cow dog dolphin duck elephant fence fork horse house rabbit scissors strawberry table
    telephone truck butterfly sheep drums donut
"""
_OFFICE_31 = """
    back_pack bike bike_helmet bookcase bottle calculator desk_chair desk_lamp desktop_computer file_cabinet
    headphones keyboard laptop_computer letter_tray mobile_phone monitor mouse mug paper_notebook pen phone printer
    projector punchers ring_binder ruler scissors speaker stapler tape_dispenser trash_can
"""

_TABLE = (
    Benchmark(
        'visda',
        'VisDA-2017',
        'https://github.com/VisionLearningGroup/taskcv-2017-public',
        'train/<class>/*.png and validation/<class>/*.jpg, each with or without its image_list.txt',
        'aeroplane bicycle bus car horse knife motorcycle person plant skateboard train truck',
        (Domain('train', 'Syn', 152_397, ('synthetic',)), Domain('validation', 'Real', 55_388, ('val',))),
        pairs='train:validation',
        metric='mean_class_accuracy',
    ),
    Benchmark(
        'office_home',
        'Office-Home',
        'https://www.hemanthdv.org/officeHomeDataset.html',
        '{Art,Clipart,Product,Real World}/<class>/*.jpg',
        _OFFICE_HOME,
        (
            Domain('Art', 'Ar', 2_427),
            Domain('Clipart', 'Cl', 4_365),
            Domain('Product', 'Pr', 4_439),
            Domain('Real World', 'Rw', 4_357, ('RealWorld', 'Real-World', 'Real')),
        ),
    ),
    Benchmark(
        'domainnet126',
        'DomainNet-126',
        'https://ai.bu.edu/M3SDA (clipart and painting: the zips under groundtruth/); '
        'lists from https://github.com/VisionLearningGroup/SSDA_MME',
        '{clipart,painting,real,sketch}/<class>/*.jpg, and labeled_source_images_<domain>.txt',
        _DOMAINNET_126,
        (
            Domain('clipart', 'clp', 18_703),
            Domain('painting', 'pnt', 31_502),
            Domain('real', 'rel', 70_358),
            Domain('sketch', 'skt', 24_582),
        ),
        pairs='r:c r:p p:c c:s s:p r:s p:r',
        lists=('labeled_source_images_{}.txt',),
        has_other_classes=True,
    ),
    Benchmark(
        'mini_domainnet',
        'Mini-DomainNet',
        'https://ai.bu.edu/M3SDA; lists from https://github.com/virajprabhu/SENTRY',
        '{clipart,painting,real,sketch}/<class>/*.jpg, and <domain>_{train,test}_mini.txt',
        _MINI_DOMAINNET,
        (
            Domain('real', 'rel', 16_141, test_images=6_943),
            Domain('clipart', 'clp', 3_707, test_images=1_616),
            Domain('painting', 'pnt', 6_727, test_images=2_909),
            Domain('sketch', 'skt', 5_537, test_images=2_399),
        ),
        metric='mean_class_accuracy',
        lists=('{}_train_mini.txt',),
        test_lists=('{}_test_mini.txt',),
        needs_lists=True,
    ),
    Benchmark(
        'office31',
        'Office-31',
        'https://faculty.cc.gatech.edu/~judy/domainadapt/',
        '{amazon,dslr,webcam}/images/<class>/*.jpg, with or without the images/ level',
        _OFFICE_31,
        (Domain('amazon', 'A', 2_817), Domain('dslr', 'D', 498), Domain('webcam', 'W', 795)),
        shot_pairs='w:a d:a',
    ),
    Benchmark(
        'imageclef',
        'ImageCLEF-DA',
        'https://www.imageclef.org/2014/adaptation',
        '{i,p,c}/*.jpg and list/{i,p,c}List.txt',
        'aeroplane bike bird boat bottle bus car dog horse monitor motorbike people',
        (Domain('i', 'I', 600, ('imagenet',)), Domain('p', 'P', 600, ('pascal',)), Domain('c', 'C', 600, ('caltech',))),
        lists=('{}List.txt', '{}_list.txt'),
        needs_lists=True,
        labels_by_number=True,
    ),
    Benchmark(
        'pacs',
        'PACS',
        'https://arxiv.org/abs/1710.03077',
        '{art_painting,cartoon,photo,sketch}/<class>/*.jpg',
        'dog elephant giraffe guitar horse house person',
        (
            Domain('art_painting', 'A', 2_048, ('art',)),
            Domain('cartoon', 'C', 2_344),
            Domain('photo', 'P', 1_670),
            Domain('sketch', 'S', 3_929),
        ),
    ),
    Benchmark(
        'digits',
        'Digits',
        "matplotlib's fonts and scikit-learn's handwritten digits; made on first use when no root is given",
        '{fonts,handwritten}/<digit>/*.png',
        '0 1 2 3 4 5 6 7 8 9',
        (Domain('fonts', 'F', 3_000), Domain('handwritten', 'H', 1_797)),
        pairs='fonts:handwritten',
        dataset='DigitsDataset',
    ),
)
BENCHMARKS = {benchmark.name: benchmark for benchmark in _TABLE}
