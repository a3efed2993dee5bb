"""A policy as a file: a NumPy archive of plain arrays, with a JSON header that holds its problem."""

import zlib
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

import numpy as np
from pydantic import ValidationError

from skysift.errors import InputError
from skysift.files import replacing
from skysift.pomdp.advice import Lookahead
from skysift.pomdp.model import Model
from skysift.pomdp.policy import Bounds, Policy
from skysift.pomdp.pool import POOL_BYTES, pages_of, pool_from_pages
from skysift.pomdp.problem import Problem
from skysift.pomdp.rates import Checked, first_fault
from skysift.pomdp.tables import tabulate


class _Header(Checked):
    format: Literal["skysift-policy"]
    version: Literal[1]
    problem: str
    lower: float
    upper: float


def save_policy(policy: Policy, path: Path | str) -> None:
    if not isinstance(policy.adviser, Lookahead):
        raise InputError(f"{path}: only a policy from skysift's solver can be saved in this form")
    problem = policy.problem.model_dump_json()
    header = _Header(format="skysift-policy", version=1, problem=problem, **policy.bounds._asdict())
    values, origin, shelf = pages_of(policy.adviser.pool)
    with replacing(Path(path)) as scratch, scratch.open("wb") as file:
        np.savez(file, header=header.model_dump_json(), values=values, origin=origin, shelf=shelf)


def load_policy(path: Path | str, problem: Problem | None = None) -> Policy:
    """Read a saved policy. Given a problem, refuse a policy that was solved for another."""
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * POOL_BYTES:
                raise InputError("it is larger than any policy")
        with np.load(path, allow_pickle=False) as arrays:
            header = _Header.model_validate_json(str(arrays["header"]))
            model = Model(Problem.model_validate_json(header.problem))
            if problem is not None:
                model.problem.require_same(problem)
            tables = tabulate(model)
            pool = pool_from_pages(
                model, arrays["values"], arrays["origin"], arrays["shelf"], len(tables.arrival)
            )
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (
        BadZipFile,
        KeyError,
        ValueError,
        EOFError,
        MemoryError,
        OSError,
        RuntimeError,
        zlib.error,
    ) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise InputError(f"{path}: not a skysift policy, or a damaged one") from None
    return Policy(model, Lookahead(model, tables, pool), Bounds(header.lower, header.upper))
