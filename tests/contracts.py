"""A contract for import-linter that allows only some libraries. Its own contracts can only forbid named ones."""

import sys

from importlinter import Contract, ContractCheck, fields, output

ALLOWED = {"paceline", "torch", *sys.stdlib_module_names}
CHAINS_SHOWN = 10  # one wrong import gives a chain for each module of the library


class OnlyTorch(Contract):
    """The packages import nothing but Paceline, torch and the standard library, directly or not."""

    packages = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        modules = set()
        for pattern in self.packages:
            modules |= graph.find_matching_modules(pattern) | graph.find_matching_modules(f"{pattern}.**")
        chains = []
        for module in modules:
            for imported in graph.find_upstream_modules(module):
                if imported.partition(".")[0] not in ALLOWED:
                    chains.append(graph.find_shortest_chain(module, imported))
        return ContractCheck(kept=not chains, metadata={"chains": chains})

    def render_broken_contract(self, check):
        for chain in sorted(check.metadata["chains"], key=len)[:CHAINS_SHOWN]:
            output.print_error(" -> ".join(chain))
