"""A contract for import-linter, whose own can only forbid libraries that are named."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class OnlyTorch(Contract):
    packages = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        allowed = {"paceline", "torch", *sys.stdlib_module_names}
        chains = [
            graph.find_shortest_chain(module, imported)
            for pattern in self.packages
            for module in graph.find_matching_modules(pattern) | graph.find_matching_modules(f"{pattern}.**")
            for imported in graph.find_upstream_modules(module)
            if imported.partition(".")[0] not in allowed
        ]
        return ContractCheck(kept=not chains, metadata={"chains": chains})

    def render_broken_contract(self, check):
        for chain in sorted(check.metadata["chains"], key=len)[:10]:
            output.print_error(" -> ".join(chain))
