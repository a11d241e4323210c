# For .github/workflows/ in a repository with iw_cxgb4's source under drivers/, and scenarios under tests/.
# Commit the file that `rnicsim setup quick defects tests --lock rnicsim.lock` writes.
# Set the repository variables RNICSIM_GIT and RNICSIM_COMMIT. DEBIAN_MIRROR may name a mirror that keeps old packages.
name: rnicsim

on: [push, pull_request]

env:
  RNICSIM_CACHE: /tmp/rnicsim-cache
  RNICSIM_LOCKED: rnicsim.lock
  RNICSIM_MIRROR: ${{ vars.DEBIAN_MIRROR }}
  RNICSIM_SNAPSHOT_LIMIT: 2G
  DRIVER: drivers/infiniband/hw/cxgb4

jobs:
  scenarios:
    runs-on: ubuntu-latest
    container: rust:1.95-trixie
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      # A cache never changes once it is saved, so its key has all that decides its content.
      - uses: actions/cache@v5
        with:
          key: rnicsim-${{ vars.RNICSIM_COMMIT }}-${{ hashFiles('rnicsim.lock') }}
          path: |
            /tmp/rnicsim-cache
            /usr/local/cargo/bin/rnicsim
      - name: Install rnicsim
        env:
          SOURCE: ${{ vars.RNICSIM_GIT }}
          COMMIT: ${{ vars.RNICSIM_COMMIT }}
        run: command -v rnicsim || cargo install --locked --git "$SOURCE" --rev "$COMMIT" rnicsim
      - name: Build the driver
        run: rnicsim kernel make "$DRIVER"
      - name: Verify it
        run: rnicsim verify --module "$DRIVER/iw_cxgb4.ko" --junit rnicsim-out/junit-verify.xml
      - name: Run your own scenarios
        run: rnicsim run tests --module "$DRIVER/iw_cxgb4.ko" --jobs 2 --junit rnicsim-out/junit.xml
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: rnicsim
          path: rnicsim-out
