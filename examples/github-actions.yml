# A performance gate without a server: the baseline is a small SQLite file in the CI's cache.
# Save it as .github/workflows/profile.yml. Your requirements must install profdb and PyTorch.
name: profile
on:
  push:
    branches: [main]
  pull_request:

jobs:
  profile:
    runs-on: ubuntu-latest
    env:
      PROFDB_URL: baseline.sqlite
      BRANCH: ${{ github.head_ref || github.ref_name }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt
      - uses: actions/cache/restore@v4
        with:
          path: baseline.sqlite
          key: profdb-${{ github.run_id }}
          restore-keys: profdb-
      - name: Profile
        run: profdb run --torch --stop --rollups-only --workload train --label branch="$BRANCH" -- python train.py
      - name: Check
        run: profdb check latest --label branch=main --allow-inconclusive --format markdown >> "$GITHUB_STEP_SUMMARY"
      # Only main writes the baseline. It does so after a failed check too, so that a regression can be accepted.
      - uses: actions/cache/save@v4
        if: always() && github.ref == 'refs/heads/main'
        with:
          path: baseline.sqlite
          key: profdb-${{ github.run_id }}
