"""The numbers of the fitted model that do not come from the slide."""

from typing import NamedTuple


class Constants(NamedTuple):
    """The model's constants, which each result records. The manual's page on the model says where each enters."""

    sample: int = 500_000
    """The molecules that the fit sees. A slide of more than 5,000 genes gives it up to three times as many."""
    held_out: float = 0.2
    """The share of each patch's genes that is hidden from the fit, to judge it."""
    least_evidence: float = 6.0
    """The nats that hidden molecules must gain in all, for anything to count as more than noise."""
    platform: float = 0.5
    """The power of the free factor for each gene that is applied to the reference."""
    ambient: float = 0.2
    """The ambient share that the fit starts from."""
    damping: float = 1.5
    """A gene that has k molecules in a typical window counts 1 / (1 + damping · k) times."""
    prior: float = 8.0
    """The molecules of each gene that the reference is worth, when a profile is learnt."""
    anchor: float = 0.3
    """The part of a profile that stays the reference's on the shared genes, however much the slide says."""
    sparsity: float = 1.45
    """The power of the shares while profiles are learnt. Above 1, an absent type dies out."""
    small_share: float = 0.03
    """The share that a spare starts from, and that is spread over all types so that one the sample missed is found."""
    rounds: int = 3
    """The rounds of EM before spares are added, before the useless ones are dropped, and after."""
    spares: int = 8
    """The components that start from what the types leave unexplained."""
    novelty: float = 0.5
    """What a spare must gain on the reference to stay, relative to the gain of the whole model."""
    clear_gain: float = 0.15
    """The gain for each molecule under which learning from the slide alone leans more on the neighbours."""
    least_lead: float = 3.0
    """The nats by which a learnt component must predict its hidden molecules better than a blend of the others."""
    distinctness: float = 0.03
    """The same for each of its molecules, as a share of the slide's gain."""
    alike: float = 0.7
    """Learnt components whose marks overlap this much are one type."""
    kinship: float = 0.4
    """The least overlap between the marks of a component and those of the reference's type that it is."""
    relatives: float = 0.19
    """A component whose chief marks overlap this much with a known one's is no new type."""
    unlisted: float = 0.06
    """How much of another type's marker a type is taken to have, beside one of its own."""
    most_types: int = 30
    """The most types that are learnt from a slide, unless their number is given."""
    many: int = 36
    """The most components that a search holds. Of more, those that no window calls for are left out."""
    naming: float = 20.0
    """The fewest molecules' worth of evidence on which a component is named."""
    tie: float = 0.8
    """Types that a window tells apart by fewer nats than this share their score: odds of 0.7 to 0.3."""
    least_fit: float = 0.18
    """The share of the gain that the reference's own profiles must achieve, for it to fit."""
    no_type: float = 3.3
    """Where most molecules look ambient, their share to this power is the prior that a window has no type."""
    narrowing: float = 0.55
    """The ratio of each radius to the one before."""
    boldness: float = 3.0
    """The factor on the molecules' evidence in the beliefs that a step hands on."""
    rarity: float = 0.01
    """How far the power of the shares falls with the square of the neighbours' weight."""


CONSTANTS = Constants()
