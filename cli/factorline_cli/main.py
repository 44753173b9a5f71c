"""The command table. Each command imports its dependencies lazily, to keep start-up fast."""

import sys
from collections.abc import Callable
from io import TextIOWrapper
from typing import Any

from typer import Typer
from typer.core import TyperGroup

from factorline.cpus import limit_native_threads
from factorline.errors import FactorlineError
from factorline_cli import archives, catalog, feedback, keys, listings, manage
from factorline_cli.evaluate import evaluate_model
from factorline_cli.inspect import inspect_files
from factorline_cli.predict import predict_files
from factorline_cli.schedule import configure_schedule
from factorline_cli.serve import serve_models
from factorline_cli.train import train_model
from factorline_cli.worker import start_worker

SECTIONS: dict[str, dict[str, Callable[..., None] | Typer]] = {
    "Train and use": {
        "inspect": inspect_files,
        "train": train_model,
        "predict": predict_files,
        "evaluate": evaluate_model,
    },
    "Serve": {"serve": serve_models, "worker": start_worker, "keys": keys.app},
    "Learn while serving": {"feedback": feedback.app, "catalog": catalog.app, "forget": feedback.forget_subjects},
    "Models and versions": {
        "models": listings.list_models,
        "versions": listings.list_model_versions,
        "promote": manage.run_promote,
        "rollback": manage.run_rollback,
        "prune": manage.run_prune,
        "delete": manage.run_delete,
    },
    "Jobs": {"jobs": listings.list_model_jobs, "cancel": listings.cancel_model_job, "schedule": configure_schedule},
    "Move and keep safe": {
        "export": archives.export_model,
        "import": archives.import_model,
        "backup": archives.back_up_home,
        "restore": archives.restore_home,
        "take-over-storage": archives.take_over_storage,
    },
}


class _SectionedGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Typer has sections only with Rich, which is slow to import."""
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


class _Application(Typer):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Print user errors as one message. Only unexpected exceptions get a traceback."""
        if isinstance(sys.stdout, TextIOWrapper):  # A terminal's encoding may lack a character of the user's data.
            sys.stdout.reconfigure(errors="backslashreplace")
        limit_native_threads()
        try:
            return super().__call__(*args, **kwargs)
        except FactorlineError as error:
            sys.exit(f"Error: {error}")
        except OSError as error:
            sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")


app = _Application(
    cls=_SectionedGroup,
    help="Train a model on a file of examples, and serve it over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for section in SECTIONS.values():
    for name, command in section.items():
        if isinstance(command, Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
