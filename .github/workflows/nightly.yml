name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      duration:
        description: How long each job searches, such as 20m or 5h
        default: 1h

permissions:
  contents: read

env:
  DURATION: ${{ inputs.duration || '1h' }}

jobs:
  sim:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: Swatinem/rust-cache@v2
      - run: cargo build --locked --release --bin samploop
      - name: Simulate
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # Each night has 10^11 seeds of its own, and a job that is run again starts from the same one.
        run: >-
          target/release/samploop sim --for "$DURATION" --shard "$SHARD"
          --start "$((GITHUB_RUN_NUMBER * 10 ** 11))" --html failures/report.html
      - uses: actions/upload-artifact@v6
        if: failure() || cancelled()
        with:
          name: sim-${{ matrix.shard }}-attempt-${{ github.run_attempt }}
          path: failures/
          if-no-files-found: ignore

  targets:
    runs-on: ubuntu-latest
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: list
        shell: bash
        run: |
          names=$(basename -s .rs fuzz/fuzz_targets/*.rs | jq -Rnc '[inputs]')
          echo "names=$names" >>"$GITHUB_OUTPUT"

  fuzz:
    needs: targets
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.targets.outputs.names) }}
    env:
      TARGET: ${{ matrix.target }}
      # A cache cannot be replaced, so each attempt saves a new one and restores the latest.
      CORPUS_KEY: corpus/${{ matrix.target }}/${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: Swatinem/rust-cache@v2
        with:
          workspaces: fuzz
      - run: cargo install --locked cargo-fuzz
      - uses: actions/cache/restore@v5
        with:
          path: fuzz/corpus/${{ matrix.target }}
          key: ${{ env.CORPUS_KEY }}
          restore-keys: corpus/${{ matrix.target }}/
      - run: fuzz/overnight "$DURATION" "$TARGET"
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: fuzz/corpus/${{ matrix.target }}
          key: ${{ env.CORPUS_KEY }}
      - uses: actions/upload-artifact@v6
        if: failure() || cancelled()
        with:
          name: fuzz-${{ matrix.target }}-attempt-${{ github.run_attempt }}
          # The folder is named for the target, which `samploop replay` needs.
          path: fuzz/artifacts/
          if-no-files-found: ignore
