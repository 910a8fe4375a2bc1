"""The context of a benchmark table: data loading, part selection and timing.

A table is a function that takes a `Bench` and yields rows. A row maps column titles to
text, to a `make_cell` result, or to None for "not run".
"""

import fnmatch
import json
import sys

import torch

from benchmarks import measure
from pyg_mmrec import load_data, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.errors import InputError
from pyg_mmrec.transforms import make_split

PUBLIC = "baby", "sports", "clothing", "beauty", "tiktok", "movielens"


class Bench:
    def __init__(self, args, name, path):
        self.quick, self._args, self._name, self._path = args.quick, args, name, path
        self._is_public = args.data is not None and any(
            found for name in PUBLIC for found in args.data.glob(f"{name}*/")
        )
        self.user_data_path = None if self._is_public else args.data
        self._order, self._part, self._sets, self._seeds = [], "", {}, [0]
        self._reads_data = False
        self.model_specs = args.model or []

    def select_size(self, full, quick):
        """`quick` with --quick, and otherwise `full`."""
        return quick if self.quick else full

    @property
    def quick_settings(self):
        """The settings that shorten training with --quick."""
        return self.select_size({}, {"epochs": 1})

    def select_parts(self, names):
        """Yields the `names` that match --only. Later rows belong to that part.

        A tuple's name is its members, joined by slashes.
        """
        patterns = [pattern.lower() for pattern in self._args.only or ["*"]]
        for part in names:
            name = "/".join(map(str, part)) if isinstance(part, tuple) else part
            self._order.append(name)
            if any(fnmatch.fnmatchcase(name.lower(), p) for p in patterns):
                self._part = name
                torch.manual_seed(0)
                yield part

    def select_seeds(self, count):
        """`count` seeds, unless --seeds or --quick overrides the count."""
        self._seeds = list(range(self._args.seeds or self.select_size(count, 1)))
        return self._seeds

    def select_datasets(self, *public):
        """The `public` names, or the name of the data set that replaces them."""
        if self._is_public or self._args.record:
            return public
        return [self._args.data.name if self._args.data else "synthetic"]

    def get_source(self, name):
        """The path of the data set `name`, or None for synthetic data."""
        self._reads_data = self._args.data is not None
        if self._is_public:
            return self._args.data / name
        if self._args.record:
            raise InputError(f"--record needs a directory that holds the set '{name}'")
        return self._args.data

    def load_dataset(self, name, split=None):
        """The public set `name`, the user's data if given, or else synthetic data."""
        source, split = self.get_source(name), self._args.split or split
        (name,) = self.select_datasets(name)
        if (name, split) not in self._sets:
            if source:
                data = load_data(source, split)
            else:
                data = (
                    make_tiny_data(split)
                    if self.quick
                    else make_synthetic_data(split=split)
                )
            self._sets[name, split] = _truncate_users(data) if self.quick else data
        return self._sets[name, split]

    def compare_speed(self, *args, **kwargs):
        """`measure.compare_speed`, with a single round under --quick."""
        return measure.compare_speed(
            *args, **kwargs | self.select_size({}, {"seconds": 0})
        )

    def run_table(self, table):
        """Saves after each row, so that an interrupted run keeps its results."""
        args, previous, new = self._args, {}, {}
        if args.record and self.user_data_path:
            raise InputError(f"--record takes only the public sets, not {args.data}")
        if args.only and self._path.exists():
            parts = json.loads(self._path.read_bytes())["parts"].items()
            previous = {
                name: part for name, part in parts if part["quick"] == self.quick
            }
        self._path.parent.mkdir(parents=True, exist_ok=True)

        def save_results():
            parts = previous | new
            names = [name for name in (*self._order, *parts) if name in parts]
            result = {
                "command": self._format_command(),
                "parts": {name: parts[name] for name in names},
            }
            self._path.write_text(json.dumps(result, indent=1) + "\n")
            return result

        torch.manual_seed(0)
        for row in table(self):
            if self._part not in new:
                print(f"{self._name}: {self._part or 'running'}", file=sys.stderr)
                metadata = {"seeds": self._seeds, "quick": self.quick}
                new[self._part] = (
                    measure.describe_environment() | metadata | {"rows": []}
                )
            new[self._part]["rows"].append(row)
            save_results()
        if not new:
            raise InputError(f"--only matches none of: {', '.join(self._order)}")
        return save_results()

    def _format_command(self):
        args, words = self._args, ["python -m benchmarks", self._args.suite]
        if self._reads_data:
            words.append("DATA" if self._is_public else str(args.data))
        given = {"table": self._name, "split": args.split, "seeds": args.seeds}
        words += [f"--{name} {value}" for name, value in given.items() if value]
        words += [f"--model {spec}" for spec in self.model_specs]
        return " ".join(words + ["--quick"] * self.quick)


def make_synthetic_data(*shape, split=None):
    return make_split(split or "random")(synthetic_catalogue(*shape))


def make_tiny_data(split=None):
    return make_synthetic_data(300, 200, 20, 14, split=split)


def _truncate_users(data, count=500):
    data["user"].num_nodes = min(count, data["user"].num_nodes)
    del data["user"].ids
    for part, pairs in schema.parts(data).items():
        data[schema.INTERACTS][schema.PARTS[part]] = pairs[:, pairs[0] < count]
    return data
