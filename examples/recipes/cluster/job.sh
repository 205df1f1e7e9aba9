#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G

# A mount shows only on the node that makes it, so srun starts arrayfs, and not the other way round.
srun arrayfs run config.toml -- python task.py {}/steps
