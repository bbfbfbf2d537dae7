"""Finds the facts of a kernel whose body the compiler has not read, from the words that it uses.

Nothing outside this package searches a kernel's body. The answers are cautious: code that a kernel
may reach counts as code that it runs, whatever branch of an #if it stands in.

    statements   splits a source into its outer statements and their words
    scopes       tells a use of a name from a parameter or a local variable that is spelt the same
    reach        follows a kernel to the helpers, classes and macros that it uses
    state        finds the global and static variables
    headers      guesses which headers a source needs. The C++ compiler checks that guess
"""

from __future__ import annotations

from collections.abc import Collection

from ..facts import Facts, VariableUse
from ..source import Source
from .reach import Reach
from .state import changing_variables, may_have_globals
from .statements import statements_of

# A word that ends in * stands for all that start with it. An OpenMP directive is one word, such as
# "omp barrier", and a method starts with a dot.
_DIVIDES_WORK = (
    *("parfor", "parfor_group", "get_parfor_range", "get_num_threads", "omp_get_num_threads"),
    "gradient::Team",
)
_ASKS_FOR_THREAD = (
    *("get_thread_num", "get_num_threads", "omp_get_thread_num", "omp_get_num_threads"),
    *("omp for", "omp single", "omp master", "omp sections", "gradient::Team"),
    *("this_thread::get_id", "pthread_self", "threadIdx", "blockIdx", "hipThreadIdx_x"),
)
_BARRIERS = ("__syncthreads", "Reduce", "omp barrier")
_ATOMICS = ("__atomic_*", "omp atomic", "atomicAdd", ".fetch_add")
_SYNCHRONISATION = (
    *("mutex", "recursive_mutex", "shared_mutex", "timed_mutex", "recursive_timed_mutex"),
    *("shared_timed_mutex", "pthread_mutex*", "pthread_rwlock*", "pthread_spin*", "omp_set_lock"),
    *("omp_set_nest_lock", "omp_test_lock", "omp_test_nest_lock", "atomic", "atomic_flag"),
    *("atomic_ref", "__ATOMIC_ACQ*", "__ATOMIC_RELEASE", "__ATOMIC_SEQ_CST", "__sync_*"),
)
_HARMLESS_DIRECTIVES = {"omp simd", "omp atomic", "omp declare"}
_THREAD_LOCALS = ("thread_local", "__thread")
_STATE = (
    *("static", "extern", "vector", "rand", "reinterpret_cast", "omp", "omp *"),
    *("get_thread_num", "get_num_threads", "omp_*", *_THREAD_LOCALS),
)
# Any other flag may link a library, which could have state of its own.
_HARMLESS_FLAGS = ("-D", "-O", "-f", "-m", "-W")


def facts_of(source: Source, functions: Collection[str], own_names: Collection[str] = ()) -> Facts:
    """What any of these functions may do. `own_names` are ours, but the source declares its own."""
    statements = statements_of(source)
    kernel, library = Reach(statements, functions, own_names), Reach(statements)
    # A macro may put a directive together, as in OMP(barrier).
    builds_directives = bool(kernel.uses("omp"))
    return Facts(
        divides_work=bool(kernel.uses(*_DIVIDES_WORK)),
        asks_for_thread=bool(kernel.uses(*_ASKS_FOR_THREAD)),
        uses_groups=bool(kernel.uses("parfor_group")),
        has_barrier=bool(kernel.uses(*_BARRIERS) or (builds_directives and kernel.uses("barrier"))),
        adds_atomically=bool(kernel.uses("atomic_add")),
        shares_sums=bool(kernel.uses("gradient::Sums")),
        has_own_atomics=bool(kernel.uses(*_ATOMICS)),
        synchronises_itself=builds_directives
        or bool(kernel.uses(*_SYNCHRONISATION, "omp *") - _HARMLESS_DIRECTIVES),
        may_keep_state=bool(kernel.uses(*_STATE)) or may_have_globals(source) or _may_link(source),
        variables=tuple(
            VariableUse(x.name, (*sorted(x.owners),), bool(x.writers & kernel.definitions))
            for x in changing_variables(source)
            if (x.owners & kernel.definitions if x.owners else kernel.uses(x.name))
        ),
        has_thread_locals=bool(library.uses(*_THREAD_LOCALS)),
        stops_gradient=bool(kernel.uses("stop_gradient")),
    )


def _may_link(source: Source) -> bool:
    return not all(flag.startswith(_HARMLESS_FLAGS) for flag in source.flags)
