"""The layout of --help: commands and options in sections. Typer's own sections need rich, which is slow."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

SECTIONS = {
    "Get started": ["init"],
    "Model a function or a table": ["fit", "suggest"],
    "Use a model": ["predict", "analyze"],
    "Sample a posterior or another density": ["density", "sample"],
    "Find a controller": ["control"],
    "Run one tensor-train method": ["cross", "als", "svd"],
    "Check and export results": ["eval", "plot", "export"],
}


class CommandsInSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names]
                )


class OptionsInSections(TyperCommand):
    """An option's `rich_help_panel` names its section."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                name, text = record
                if parameter.param_type_name == "argument":
                    sections["Arguments"].append((parameter.metavar or name, text))
                else:
                    title = getattr(parameter, "rich_help_panel", None) or "Options"
                    sections.setdefault(title, []).append((name, text))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
