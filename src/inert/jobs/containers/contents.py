"""List what one file holds, whatever its container. No tensor's values are read."""

from typing import NamedTuple

from inert.errors import FormatError, listing, quote
from inert.format.identify import HEAD_BYTES, identify
from inert.jobs.containers import npy, tars
from inert.jobs.containers.contexts import Legacy, Plain, Tarred, Zipped, intact, read_stream
from inert.jobs.containers.detection import detect
from inert.jobs.containers.parts import Region, damaged, file_of, naming
from inert.jobs.containers.zips import Archive, Member
from inert.pickles import arrays
from inert.pickles.data import Global, Pickle, Record
from inert.pickles.machine import interpret
from inert.pickles.structure import Leaf, leaves
from inert.storage.source import Source

_TAR_MEMBERS = ("storages", "tensors", "pickle")


class Contents(NamedTuple):
    format: str
    leaves: list[Leaf]
    imports: list[Global]
    deflated: bool = False


def read_contents(source: Source, allowed: int = 0) -> Contents:
    """List a file, which may inflate to `allowed` bytes however small it is."""
    with naming(source.name):
        match detect(source):
            case "zip":
                archive = Archive(source, allowed)
                return _zip(archive)._replace(deflated=archive.size > source.size)
            case "tar":
                return _tar(source)
            case "npy":
                return _npy(source, npy.read_header(source.read(0, npy.HEAD_BYTES)))
            case "pickle":
                return _stream(source)
        raise FormatError(
            identify(source.read(0, HEAD_BYTES))
            or "this is not a checkpoint of any kind that inert reads; check the path"
        )


def _walked(kind: str, pickle: Pickle, context: Plain) -> Contents:
    found = leaves(pickle, context)
    return Contents(kind, found, [*pickle.imports, *context.imports])


def _read(source: Source) -> Pickle:
    return intact(interpret(file_of(source), source.size))


def _stream(source: Source) -> Contents:
    pickle, context = read_stream(source)
    return _walked("torch legacy" if isinstance(context, Legacy) else "pickle", pickle, context)


def _zip(archive: Archive) -> Contents:
    members, folder = archive.by_name(), archive.folder
    if not archive.is_torch:
        return _npz(archive, members)

    def part(name: str) -> Contents:
        data = members[f"{folder}{name}.pkl"].as_pickle()
        pickle = _read(data)
        if name == "constants" and type(pickle.value) is tuple:  # named as the code names them
            pairs = [x for n, value in enumerate(pickle.value) for x in (f"c{n}", value)]
            pickle.value = Record(pairs=["CONSTANTS", Record(pairs=pairs)])
        return _walked("torch zip", pickle, Zipped(data, members, folder, name))

    data = part("data")
    if f"{folder}constants.pkl" not in members:
        return data
    constants = part("constants")
    extra = [Leaf(leaf.path, leaf.tensor, 0, True) for leaf in constants.leaves if leaf.tensor]
    return Contents("torchscript", data.leaves + extra, data.imports + constants.imports)


def _tar(source: Source) -> Contents:
    members: dict[str, Source] = {}
    for name, member in tars.members(source):
        if members.setdefault(name, member) is not member:
            raise damaged(f"the archive has two members named {quote(name)}")
    if not all(name in members for name in _TAR_MEMBERS):
        raise FormatError(
            f"this tar archive holds {listing(list(members))}, and not torch's "
            f"{listing(list(_TAR_MEMBERS))}; if it is whole, unpack it and convert what is inside"
        )
    return _walked("torch tar", _read(members["pickle"]), Tarred(members))


def _npy(source: Source, header: npy.Header) -> Contents:
    data = Region(source, header.start, source.size - header.start)
    if header.of_objects:
        return _stream(data)._replace(format="npy")
    array = arrays.laid_out(data, header.descr, header.shape, fortran=header.fortran)
    return Contents("npy", [Leaf((), array, None, False)], [])


def _npz(archive: Archive, members: dict[str, Member]) -> Contents:
    found: list[Leaf] = []
    imports: list[Global] = []
    heads = ((path, member.head(npy.HEAD_BYTES)) for path, member in members.items())
    headers = {path: npy.read_header(head) for path, head in heads if head.startswith(npy.MAGIC)}
    if members and not headers:
        raise FormatError(
            f"this zip archive holds {listing(list(members), 5)}, and neither torch's data.pkl "
            "nor NumPy arrays; unpack it and convert what is inside"
        )
    pickled = [members[path] for path, header in headers.items() if header.of_objects]
    archive.check_pickles("its arrays of objects", pickled)
    for path, member in members.items():
        inner = _NO_TENSOR
        if header := headers.get(path):
            inner = _npy(member.as_pickle() if header.of_objects else member, header)
        name = path.removesuffix(".npy")
        for leaf in inner.leaves:
            module = None if leaf.module is None else leaf.module + 1
            found.append(Leaf((name, *leaf.path), leaf.tensor, module, leaf.is_attribute))
        imports += inner.imports
    return Contents("npz", found, imports)


_NO_TENSOR = Contents("", [Leaf((), None, None, False)], [])
