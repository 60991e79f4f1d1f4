"""Two published epidemic models in plain Python, with nothing arranged for speed.

Measles in London is from He, Ionides and King (2010), and cholera in Dhaka from King, Ionides,
Pascual and Bouma (2008). Times are in years.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from timing import data_file

from ppl import factor, model, record, sample
from ppl.distributions import Binomial, Gamma, LogNormal, Normal, Poisson

# Both papers put this floor under an observation's likelihood.
FLOOR = 1e-18

DAY, ADMISSION = 1 / 365.25, 251 / 365
# The first and the last day of each school term, and the share of the year that they cover.
TERMS, IN_TERM = ((7, 100), (115, 199), (252, 300), (308, 356)), 0.7589
SHARES = ["S_0", "E_0", "I_0", "R_0"]


@dataclass
class Compartments:
    s: int
    e: int
    i: int
    removed: int = 0


def transmission(estimates, date):
    """Children meet more often in term."""
    is_term = any(opens <= date % 1 * 365.25 <= closes for opens, closes in TERMS)
    swing = (1 - IN_TERM) / IN_TERM if is_term else -1
    mean = estimates["R0"] * (estimates["gamma"] + estimates["mu"])
    return mean * (1 + swing * estimates["amplitude"])


def recruitment(estimates, date, census):
    """A share of each year's children enters school on one day, and the others evenly."""
    yearly, cohort = np.interp(date, census.time, census.birthrate), estimates["cohort"]
    is_admission = abs(date % 1 - ADMISSION) < DAY / 2
    return yearly * ((1 - cohort) * DAY + (cohort if is_admission else 0.0))


def departures(size, onward, mortality):
    """A day's departures from a compartment, and the living among them."""
    total = onward + mortality
    leavers = yield sample(None, Binomial(size, 1 - math.exp(-total * DAY)))
    deaths = yield sample(None, Binomial(leavers, mortality / total))
    return leavers, leavers - deaths


def advance(city, estimates, date, census):
    shape, mortality = DAY / estimates["sigmaSE"] ** 2, estimates["mu"]
    pressure = (city.i + estimates["iota"]) ** estimates["alpha"]
    hazard = transmission(estimates, date) * pressure / np.interp(date, census.time, census["pop"])
    hazard *= yield sample(None, Gamma(shape, shape))
    from_s, to_e = yield from departures(city.s, hazard, mortality)
    from_e, to_i = yield from departures(city.e, estimates["sigma"], mortality)
    from_i, to_r = yield from departures(city.i, estimates["gamma"], mortality)
    to_s = yield sample(None, Poisson(recruitment(estimates, date, census)))
    city.s += to_s - from_s
    city.e += to_e - from_e
    city.i += to_i - from_i
    city.removed += to_r


def first_counts(weeks, census, estimates):
    population = np.interp(weeks.time[0] - 7 * DAY, census.time, census["pop"])
    whole = sum(estimates[name] for name in SHARES)
    return [round(population * estimates[name] / whole) for name in SHARES[:3]]


@model
def measles(weeks, census, estimates):
    city, reporting = Compartments(*first_counts(weeks, census, estimates)), estimates["rho"]
    for number, week in enumerate(weeks.itertuples()):
        city.removed = 0
        for days_left in range(7, 0, -1):
            yield from advance(city, estimates, week.time - days_left * DAY, census)
        centre = yield record(("reports", number), reporting * city.removed)
        spread = math.sqrt(centre * (1 - reporting) + (estimates["psi"] * centre) ** 2) + FLOOR
        # A normal, rounded to a count.
        chance = stats.norm.cdf(week.cases + 0.5, centre, spread)
        if week.cases > 0:
            chance -= stats.norm.cdf(week.cases - 0.5, centre, spread)
        yield factor(math.log(chance + FLOOR))


STEPS_A_MONTH, MORTALITY = 20, 0.02
# Of the susceptible, the infected, and three stages of immunity.
FIRST_SHARES = np.array([0.621, 0.378, 8.43e-4, 9.72e-4, 1.16e-7])
DHAKA_ESTIMATES = {
    "gamma": 20.8,
    "epsilon": 19.1,
    "lethality": 0.06,
    "drift": -0.00498,
    "sigma": 3.13,
    "tau": 0.23,
    "log_contact": np.array([0.747, 6.38, -3.44, 4.23, 3.33, 4.55]),
    "log_water": np.log([0.184, 0.0786, 0.0584, 0.00917, 0.000208, 0.0124]),
}


@model
def cholera(deaths, table):
    """A row of `table` has a step's trend, growth and population, and six seasonal splines."""
    gamma = yield sample("gamma", LogNormal(math.log(20), 1.0))
    epsilon = yield sample("epsilon", LogNormal(math.log(5), 2.0))
    lethality = yield sample("lethality", LogNormal(math.log(0.1), 1.0))
    drift = yield sample("drift", Normal(0.0, 0.02))
    sigma = yield sample("sigma", LogNormal(math.log(3), 1.0))
    tau = yield sample("tau", LogNormal(math.log(0.25), 1.0))
    log_contact = yield sample("log_contact", Normal(np.zeros(6), 5.0))
    log_water = yield sample("log_water", Normal(np.zeros(6), 5.0))
    step, onward = 1 / (12 * STEPS_A_MONTH), 3 * epsilon
    well, ill, early, middle, late = FIRST_SHARES / FIRST_SHARES.sum() * table[0, 2]
    for month in range(len(deaths)):
        toll = 0.0
        for row in range(month * STEPS_A_MONTH, (month + 1) * STEPS_A_MONTH):
            trend, growth, people = table[row, :3]
            season = table[row, 3:]
            noise = yield sample(None, Normal(0.0, sigma / math.sqrt(step)))
            contact = noise + math.exp(season @ log_contact + drift * trend)
            cases = well * (contact * ill / people + math.exp(season @ log_water))
            toll += step * lethality * ill
            to_well = growth + MORTALITY * people + onward * late
            late += step * (onward * middle - (onward + MORTALITY) * late)
            middle += step * (onward * early - (onward + MORTALITY) * middle)
            early += step * (gamma * ill - (onward + MORTALITY) * early)
            ill = max(0.0, ill + step * (cases - (gamma + lethality + MORTALITY) * ill))
            well = max(0.0, well + step * (to_well - cases - MORTALITY * well))
        log_density = Normal(toll, tau * toll + FLOOR).log_prob(deaths[month])
        yield factor(np.logaddexp(log_density, math.log(FLOOR)))


def read_table(name, **options):
    if (path := data_file(name)) is None:
        raise FileNotFoundError(f"{name} is not in the folder PPL_DATA")
    return pd.read_csv(path, **options)


def london():
    """The arguments of `measles`."""
    cases = read_table("he2010_cases.csv", parse_dates=["date"])
    days = (cases.date - pd.Timestamp(1950, 1, 1)).dt.days
    census = read_table("he2010_covariates.csv")
    return (
        pd.DataFrame({"time": 1950 + days * DAY, "cases": cases.London}),
        census[census.unit == "London"],
        read_table("he2010_mles.csv", index_col="town").loc["London"],
    )


def dhaka():
    """The arguments of `cholera`."""
    deaths = read_table("dacca_deaths.csv").deaths
    known = read_table("dacca_covariates.csv", index_col="time")
    dates = known.index[0] + np.arange(len(deaths) * STEPS_A_MONTH) / (12 * STEPS_A_MONTH)
    return deaths, np.stack([np.interp(dates, known.index, known[name]) for name in known], axis=1)
