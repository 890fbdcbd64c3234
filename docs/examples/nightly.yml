# Save as .github/workflows/nightly.yml. docs/nightly.md explains each step.
name: MT-Bench nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# A second run waits, so that it finds the first one's answers in the cache.
concurrency:
  group: mtbench-nightly

env:
  # Pinned: change it only when you accept a new model as the standard.
  BASELINE: /models/release-1.0
  CANDIDATE: /models/nightly
  JUDGE: openai:gpt-6.1-terra

jobs:
  gate:
    # These actions need version 2.327.1 or later of the runner.
    runs-on: [self-hosted, linux]
    timeout-minutes: 120
    steps:
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"

      - name: Install mtbench
        env:
          # A git URL with a commit, such as git+https://example.com/mtbench@COMMIT
          SOURCE: ${{ vars.MTBENCH_SOURCE }}
        run: pip install "mtbench-runner[vllm] @ $SOURCE"

      - name: Clear the last run's reports
        run: rm -rf reports

      - name: Restore the run folder
        uses: actions/cache/restore@v6
        with:
          path: mtbench-run
          key: mtbench-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: mtbench-

      - name: Gate
        # Shorter than the job's, so that a slow night is still saved.
        timeout-minutes: 100
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          mtbench gate "baseline=$BASELINE" "nightly=$CANDIDATE" --judge "$JUDGE" \
            --out mtbench-run --markdown reports/gate.md --junit reports/gate.xml

      - name: Save the run folder
        if: always()
        uses: actions/cache/save@v6
        with:
          path: mtbench-run
          key: mtbench-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Write the summary and the page
        if: always()
        run: |
          if [ -f reports/gate.md ]; then cat reports/gate.md >> "$GITHUB_STEP_SUMMARY"; fi
          mtbench report mtbench-run --html reports/report.html

      - name: Attach the run folder and the reports
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: mtbench-${{ github.run_attempt }}
          path: |
            mtbench-run
            reports
