from ._cohort import synthetic_cohort as synthetic_cohort
from ._kidney import made_up_profiles as made_up_profiles
from ._kidney import synthetic_reference as synthetic_reference
from ._kidney import synthetic_tissue as synthetic_tissue
from ._point_clouds import point_cloud as point_cloud
