#!/bin/sh
# Copies run folders off a cluster, leaving the weights behind: copy_without_weights.sh cluster:/scratch/runs/ ./runs
#
# -a keeps file dates, by which runs are dated and judged killed. There is no --inplace, so a sync never meets half
# a file. Shapes that only the weights hold (safetensors headers, Orbax's store) are unknown in the copy.
set -e
rsync -a --prune-empty-dirs \
    --include='training_args.bin' \
    --exclude='*.bin' --exclude='*.safetensors' --exclude='*.pt' --exclude='*.pth' --exclude='*.ckpt' \
    --exclude='*.distcp' --exclude='*.gguf' --exclude='*.onnx' --exclude='*.h5' --exclude='*.keras' \
    --exclude='*.msgpack' --exclude='*.npy' --exclude='*.npz' --exclude='*.nemo' \
    --exclude='d/' --exclude='ocdbt.process_*/' \
    "$@"
# A small file with such a suffix may be a saved history. The sizes are the most that runbridge reads of one.
rsync -a --prune-empty-dirs --max-size=32m --include='*/' --include='*.np[yz]' --exclude='*' "$@"
rsync -a --prune-empty-dirs --max-size=2m --exclude='checkpoint*/' --include='*/' --include='*.pt' --include='*.pth' \
    --exclude='*' "$@"
