"""`siteblind adapt`."""

from pathlib import Path

from siteblind.cli._options import HERE, Serving
from siteblind.cli._terminal import console, progress_bar
from siteblind.errors import SiteblindError


def adapt(
    cohort: Path | None = None,
    /,
    *,
    model: Path | None = None,
    out: Path,
    features: Path | None = None,
    state: Path | None = None,
    site: str | None = None,
    serving: Serving = HERE,
) -> None:
    """Let a hospital join a model, from about 20 of its slides without labels.

    Args:
        cohort: CSV with the columns site and path or, with --features, site and slide; optionally patient.
        model: Model folder; by default the starter model.
        out: Folder for the new version of the model.
        features: The slides' features, as for `train`. Without them, the slides are embedded first.
        state: In place of a cohort, a gateway's state folder, with the slides that it has scored.
        site: With --state, the hospital's name in the gateway.
    """
    from siteblind.gateway.jobs.state import State
    from siteblind_deploy.server.own_triton import OwnTriton
    from siteblind_training import SiteBlind, open_features
    from siteblind_training.adapt import embedded_for_joining, gateway_reference, require_adaptable
    from siteblind_training.model_folder import SHIFT_PICTURE, STARTER

    trained = SiteBlind.load(model or STARTER)
    require_adaptable(trained.model_, model or STARTER, out, [cohort, features])
    if state and site and not (cohort or features):
        adapted = trained.adapt_to([gateway_reference(State(state).results, site, trained.card_)])
    elif not cohort or state or site:
        raise SiteblindError("Give a cohort with a column `site`, or else --state and --site.")
    elif features:
        with open_features(cohort, features, for_training=False) as opened:
            adapted = trained.adapt(opened)
    else:
        runner = serving.settings(OwnTriton(model and model.absolute()))
        with (
            serving.metrics(),
            progress_bar("Slides") as progress,
            embedded_for_joining(cohort, trained.card_, runner, progress) as opened,
        ):
            adapted = trained.adapt(opened)
    adapted.save(out)
    for name, (before, after) in adapted.shifts_.items():
        console.print(
            f"{name}: its shift from the training data was {before:.1f} times the threshold, and is {after:.1f}."
        )
    console.print(f"Wrote {out}, with the picture {SHIFT_PICTURE}. Serve it in place of the old model to use it.")
