# For .gitlab-ci.yml in a repository with iw_cxgb4's source under drivers/, and scenarios under tests/.
# Commit the file that `rnicsim setup quick tests --lock rnicsim.lock` writes.
# Set the CI/CD variables RNICSIM_GIT and RNICSIM_COMMIT. RNICSIM_MIRROR may name a mirror that keeps old packages.
scenarios:
  image: rust:1.95-trixie
  parallel: 2
  timeout: 45m
  variables:
    # GitLab caches only what is inside the project's folder.
    RNICSIM_CACHE: $CI_PROJECT_DIR/.rnicsim/cache
    RNICSIM_LOCKED: rnicsim.lock
    RNICSIM_SNAPSHOT_LIMIT: 2G
    DRIVER: drivers/infiniband/hw/cxgb4
  cache:
    key:
      prefix: $RNICSIM_COMMIT-$CI_NODE_INDEX
      files: [rnicsim.lock]
    paths: [.rnicsim]
    when: always
  script:
    - export PATH="$CI_PROJECT_DIR/.rnicsim/bin:$PATH"
    - command -v rnicsim || cargo install --locked --root .rnicsim --git "$RNICSIM_GIT" --rev "$RNICSIM_COMMIT" rnicsim
    - rnicsim kernel make "$DRIVER"
    - >-
      rnicsim run quick tests --module "$DRIVER/iw_cxgb4.ko"
      --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --jobs 2 --junit rnicsim-out/junit.xml
  artifacts:
    when: always
    paths: [rnicsim-out]
    reports:
      junit: rnicsim-out/junit.xml
