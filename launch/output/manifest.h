/* The list of a folder's results. Whether it is complete depends only on what the folder and the inputs hold, not on
 * how any one job ended. */
#pragma once

#include "launch/output/folder.h"

/* Gives a descriptor, whose closing releases the lock under which the manifest and the folder's identity change. */
bd_status bd_folder_lock(const bd_output *output, int *lock);

/* Whether every source, of any shard, has this job's results, whole and of its present rows. A source whose stamp has
 * changed is read and compared, if that `may_read` and nothing else is amiss. */
bool bd_folder_is_complete(const bd_folder_job *folder, bool may_read);

/* Removes this job's unfinished work on those of the shard's sources that have such results. Where locks are local to a
 * host, equal jobs that took a source from each other leave that behind. */
void bd_folder_sweep(const bd_folder_job *folder);

/* Fails with the first of this shard's sources that has no such results. */
bd_status bd_folder_check_shard(const bd_folder_job *folder);

/* From the sources' receipts, under the lock. */
bd_status bd_manifest_write(const bd_folder_job *folder, bool complete);

/* Of the inputs that the last command had. */
bool bd_manifest_says_complete(const bd_output *output);

/* Comes before any listed file goes, on any rank: the manifest stops saying that it is complete. */
bd_status bd_manifest_withdraw(const bd_output *output);
