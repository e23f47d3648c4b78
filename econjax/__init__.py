"""Solve, simulate and calibrate life-cycle and consumption-savings models on JAX."""

import os

import jax

# Model modules build arrays as they load, so this cannot wait for the first solve.
if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

from econjax.bellman.accuracy import EulerErrors as EulerErrors
from econjax.bellman.accuracy import euler_errors as euler_errors
from econjax.bellman.egm import EGM as EGM
from econjax.bellman.exhaustive import Exhaustive as Exhaustive
from econjax.bellman.explanation import explain as explain
from econjax.bellman.grid_check import check_grids as check_grids
from econjax.bellman.method import Method as Method
from econjax.bellman.monotone import Monotone as Monotone
from econjax.bellman.solution import Solution as Solution
from econjax.bellman.solving import solve as solve
from econjax.errors import JumpError as JumpError
from econjax.errors import ModelError as ModelError
from econjax.estimation.calibration import calibrate as calibrate
from econjax.estimation.densities import negative_binomial_log_density as negative_binomial_log_density
from econjax.estimation.fit import Fit as Fit
from econjax.estimation.fit import LikelihoodFit as LikelihoodFit
from econjax.estimation.fit import MomentFit as MomentFit
from econjax.estimation.likelihood import maximum_likelihood as maximum_likelihood
from econjax.estimation.methods import LevenbergMarquardt as LevenbergMarquardt
from econjax.estimation.methods import NelderMead as NelderMead
from econjax.estimation.methods import Optax as Optax
from econjax.estimation.status import Status as Status
from econjax.estimation.weights import Weights as Weights
from econjax.files.life_tables import read_life_table as read_life_table
from econjax.files.moments import read_moments as read_moments
from econjax.files.saving import load as load
from econjax.files.saving import save as save
from econjax.kernels.backends import XLA as XLA
from econjax.kernels.backends import Pallas as Pallas
from econjax.markets.economy import Economy as Economy
from econjax.markets.economy import Households as Households
from econjax.markets.equilibria import Equilibrium as Equilibrium
from econjax.markets.equilibria import equilibrium as equilibrium
from econjax.markets.jacobians import Jacobian as Jacobian
from econjax.markets.jacobians import jacobian as jacobian
from econjax.markets.transitions import Transition as Transition
from econjax.markets.transitions import transition as transition
from econjax.model.model import Model as Model
from econjax.model.parameters import by_age as by_age
from econjax.model.stage import Stage as Stage
from econjax.numerics.grids import Discrete as Discrete
from econjax.numerics.grids import Grid as Grid
from econjax.numerics.grids import Interval as Interval
from econjax.numerics.grids import linear_grid as linear_grid
from econjax.numerics.grids import log_grid as log_grid
from econjax.numerics.interpolation import Cubic as Cubic
from econjax.numerics.interpolation import Linear as Linear
from econjax.numerics.interpolation import interpolate as interpolate
from econjax.numerics.processes import Lottery as Lottery
from econjax.numerics.processes import Markov as Markov
from econjax.numerics.processes import Shock as Shock
from econjax.numerics.processes import lognormal as lognormal
from econjax.numerics.processes import normal as normal
from econjax.numerics.processes import rouwenhorst as rouwenhorst
from econjax.numerics.processes import tauchen as tauchen
from econjax.numerics.utility import crra as crra
from econjax.population.aggregation import aggregate as aggregate
from econjax.population.distributions import Distribution as Distribution
from econjax.population.distributions import distribution as distribution
from econjax.population.panels import Panel as Panel
from econjax.population.propensities import mpc as mpc
from econjax.population.simulation import simulate as simulate
from econjax.population.welfare import consumption_equivalent as consumption_equivalent

# In a checkout, `models/` lies beside this package. An installed copy has it inside.
_root = os.path.dirname(__path__[0])
if os.path.isfile(os.path.join(_root, "models", "benchmark_life_cycle.py")):
    __path__.append(_root)
