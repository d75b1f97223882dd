#!/usr/bin/env bash
# Rebuilds the starter model and model_repository/ from a cohort of OCELOT patches (see docs/starter.md).
set -euo pipefail
features=${1:?usage: scripts/train_starter.sh FOLDER_WRITTEN_BY_EMBED}
starter=training/siteblind_training/starter

rm -rf "$starter" model_repository
siteblind train "$features/cohort.csv" --features "$features/features.npy" \
  --out "$starter" --positive cancer --sensitivity 0.8 --name ocelot-starter --licence CC-BY-NC-4.0 \
  --notice "Non-commercial, and not for diagnosis. Trained on OCELOT 2023 (Lunit Inc.; Ryu et al., CVPR 2023; \
CC BY-NC 4.0). Hospital and organ are confounded in that data, so what was removed as hospital is partly organ."
siteblind export "$starter" --out model_repository
rm "$starter"/{out_of_fold.csv,.siteblind-train} model_repository/.siteblind-export
